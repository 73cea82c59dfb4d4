"""TLS on outgoing connections."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from twisted.internet.endpoints import wrapClientTLS
from twisted.internet.interfaces import IReactorTime, IStreamClientEndpoint

from txrocket._errors import InvalidArgument
from txrocket._values import Tls

Secure = Callable[[str, IStreamClientEndpoint], IStreamClientEndpoint]

_PEM_START = b"-----BEGIN CERTIFICATE-----"


def client_tls(settings: Tls, clock: IReactorTime) -> Secure:
    """A function that puts TLS on the endpoint for a host. Raises InvalidArgument."""
    from OpenSSL import SSL, crypto
    from twisted.internet import ssl

    try:
        trust = ours = None
        if settings.ca_file:
            pieces = Path(settings.ca_file).read_bytes().split(_PEM_START)[1:]
            if not pieces:
                raise ValueError(f"{settings.ca_file} holds no certificate")
            authorities = [ssl.Certificate.loadPEM(_PEM_START + p) for p in pieces]
            trust = ssl.trustRootFromCertificates(authorities)
        if settings.certificate_file:
            ours = ssl.PrivateCertificate.loadPEM(Path(settings.certificate_file).read_text())
    except (OSError, ValueError, SSL.Error, crypto.Error) as error:
        raise InvalidArgument(f"the TLS files cannot be used: {error}") from None

    def options(host: str) -> Any:
        if settings.verify:
            return ssl.optionsForClientTLS(settings.server_name or host, trust, ours)
        return ours.options() if ours else ssl.CertificateOptions()

    return lambda host, endpoint: wrapClientTLS(options(host), endpoint, clock=clock)
