"""A client that learns the gRPC API by reflection alone, as grpcurl does."""

import contextlib
from collections.abc import Iterator
from typing import Any

import grpc
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from support.programs import PATIENCE_SECONDS, Server

INFERENCE = "motley.v1.Inference"


class Client:
    def __init__(self, channel: Any, key: str = "") -> None:
        self.channel = channel
        self.metadata = [("authorization", f"Bearer {key}")] if key else []
        self.database = ProtoReflectionDescriptorDatabase(channel)
        self.pool = descriptor_pool.DescriptorPool(self.database)

    def _prepare(self, name: str, fields: dict[str, Any]) -> tuple[Any, Any]:
        method = self.pool.FindServiceByName(INFERENCE).methods_by_name[name]
        request = message_factory.GetMessageClass(method.input_type)
        response = message_factory.GetMessageClass(method.output_type)
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        stub = kind(f"/{INFERENCE}/{name}", request.SerializeToString, response.FromString)
        return stub, request(**fields)

    def call(self, name: str, timeout: float = PATIENCE_SECONDS, **fields: Any) -> Any:
        stub, request = self._prepare(name, fields)
        return stub(request, timeout=timeout, metadata=self.metadata)

    def start(self, name: str, **fields: Any) -> Any:
        """Returns the future of a call that does not stream."""
        stub, request = self._prepare(name, fields)
        return stub.future(request, timeout=PATIENCE_SECONDS, metadata=self.metadata)

    def answer(self, name: str, **fields: Any) -> tuple[str, list[Any], Any]:
        """Returns the text, the tokens and the finish of a stream."""
        *events, last = self.call(name, **fields)
        assert last.WhichOneof("event") == "finish"
        tokens = [token for event in events for token in event.delta.tokens]
        return "".join(event.delta.text for event in events), tokens, last.finish

    def load(self) -> tuple[int, int]:
        load = self.call("GetStatus").models[0].load
        return load.running_requests, load.waiting_requests


@contextlib.contextmanager
def connect(server: Server, key: str = "") -> Iterator[Client]:
    # Probing would widen the window until a stream that nobody reads takes megabytes.
    options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
    with grpc.insecure_channel(server.grpc_address, options) as channel:
        yield Client(channel, key)
