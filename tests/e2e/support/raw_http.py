"""HTTP byte by byte, for what a client library would not send."""

import http.client
import socket

from support.programs import PATIENCE_SECONDS, Server


def connect(server: Server) -> socket.socket:
    return socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS)


def post(body: bytes, *fields: str, version: str = "1.1", length: int | None = None) -> bytes:
    """Returns the bytes of a /completion request."""
    if not any(field.startswith("Transfer-Encoding") for field in fields):
        fields += (f"Content-Length: {length or len(body)}",)
    return "\r\n".join([f"POST /completion HTTP/{version}", *fields, "", ""]).encode() + body


def reply_on(connection: socket.socket) -> tuple[int, bytes]:
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()
