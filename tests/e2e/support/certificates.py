"""Self-signed certificates for tests of TLS."""

import subprocess
from pathlib import Path

_COMMAND = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=motley"


def make_certificate(folder: Path, name: str, subject: str) -> tuple[Path, Path]:
    """Returns the files of a certificate and of its key. `subject` is "DNS:NAME" or "IP:NUMBER"."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    more = ["-addext", f"subjectAltName={subject}", "-out", str(certificate), "-keyout", str(key)]
    subprocess.run([*_COMMAND.split(), *more], check=True, capture_output=True)
    return certificate, key
