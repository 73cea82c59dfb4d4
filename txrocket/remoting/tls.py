"""TLS on outgoing connections."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from twisted.internet.endpoints import wrapClientTLS
from twisted.internet.interfaces import IReactorTime, IStreamClientEndpoint

from txrocket._errors import InvalidArgument
from txrocket._values import Tls

Secure = Callable[[str, IStreamClientEndpoint], IStreamClientEndpoint]

_PEM_START = b"-----BEGIN CERTIFICATE-----"


def read_key(path: str | PathLike[str], password: str | None) -> Any:
    """Raises OSError or ValueError, and never asks the terminal for a password."""
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        return load_pem_private_key(Path(path).read_bytes(), (password or "").encode() or None)
    except (TypeError, ValueError):
        raise ValueError(f"{path} holds no PEM key, or its password is another") from None


def _identity(certificate_file: str | PathLike[str], settings: Tls) -> dict[str, Any]:
    """As arguments of `CertificateOptions`. pyOpenSSL has deprecated its own types for these."""
    from cryptography import x509

    key = read_key(settings.key_file or certificate_file, settings.key_password)
    ours, *chain = x509.load_pem_x509_certificates(Path(certificate_file).read_bytes())
    if ours.public_key() != key.public_key():
        raise ValueError(f"the key is not that of the first certificate in {certificate_file}")
    return {"privateKey": key, "certificate": ours, "extraCertChain": chain}


def client_tls(settings: Tls, clock: IReactorTime) -> Secure:
    """A function that puts TLS on the endpoint for a host. Raises InvalidArgument."""
    from OpenSSL import SSL, crypto
    from twisted.internet import ssl

    try:
        trust = None
        if settings.ca_file:
            pieces = Path(settings.ca_file).read_bytes().split(_PEM_START)[1:]
            if not pieces:
                raise ValueError(f"{settings.ca_file} holds no certificate")
            authorities = [ssl.Certificate.loadPEM(_PEM_START + p) for p in pieces]
            trust = ssl.trustRootFromCertificates(authorities)
        ours = _identity(settings.certificate_file, settings) if settings.certificate_file else {}
    except (OSError, ValueError, SSL.Error, crypto.Error) as error:
        raise InvalidArgument(f"the TLS files cannot be used: {error}") from None

    def options(host: str) -> Any:
        if settings.verify:
            name = settings.server_name or host
            return ssl.optionsForClientTLS(name, trust, extraCertificateOptions=dict(ours))
        return ssl.CertificateOptions(**ours)

    return lambda host, endpoint: wrapClientTLS(options(host), endpoint, clock=clock)
