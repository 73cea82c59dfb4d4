"""TLS on a listening port, alone or beside plain text."""

import os
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any, Final

from twisted.internet.interfaces import IOpenSSLContextFactory, IProtocol, IReactorTime
from twisted.internet.protocol import Protocol
from twisted.logger import Logger
from zope.interface import implementer

from txrocket._errors import StartError
from txrocket.remoting.receive_window import NARROW_BYTES
from txrocket.remoting.tls import read_key
from txrocket.runtime import twisted_internals
from txrocket.runtime.timing import Alarm
from txrocket.settings.server import ServerConfig

_log = Logger()

# A frame's length begins with 0 or 1, and HTTP/2 with a letter.
_HANDSHAKE: Final = 0x16


@implementer(IOpenSSLContextFactory)
class ServerTls:
    """OpenSSL is loaded only when needed. With files to check, that is at once: StartError."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self.is_enforced = config.tls_mode == "ENFORCING"
        self._paths = config.tls_certificate, config.tls_key, config.tls_client_authorities
        self._context: Any = None
        self._stamps: object = None
        self._last_refused = ""
        if config.tls_client_auth != "NONE" and not config.tls_client_authorities:
            raise StartError("tls.server.need.client.auth needs tls.server.trustCertPath")
        if config.tls_client_auth == "REQUIRE" and not self.is_enforced:
            raise StartError(
                "a client could avoid tls.server.need.client.auth=require by not using TLS; "
                "set tls.server.mode=enforcing"
            )
        if config.tls_key and not config.tls_certificate:
            raise StartError("tls.server.keyPath needs tls.server.certPath")
        if any(self._paths):
            self.getContext()

    def getContext(self) -> Any:
        """With the files as they are now, so that a renewed certificate needs no restart."""
        stamps = [
            path and os.path.exists(path) and os.stat(path).st_mtime_ns for path in self._paths
        ]
        if stamps != self._stamps:
            self._stamps = stamps
            try:
                self._context = self._new_context()
            except StartError as error:
                if self._context is None:
                    raise
                _log.error("Keeping the last good certificate: {error}", error=error)
        return self._context

    def _new_context(self) -> Any:
        from OpenSSL import SSL

        config, context = self._config, SSL.Context(SSL.TLS_METHOD)
        context.set_min_proto_version(SSL.TLS1_2_VERSION)
        context.set_options(SSL.OP_NO_COMPRESSION | SSL.OP_NO_RENEGOTIATION)
        context.set_session_id(b"txrocket")
        # On remoting ports too, so that a misdirected gRPC client gets far enough to be known.
        context.set_alpn_select_callback(
            lambda _, offered: b"h2" if b"h2" in offered else SSL.NO_OVERLAPPING_PROTOCOLS
        )
        try:
            if path := config.tls_certificate:
                context.use_certificate_chain_file(path)
                context.use_privatekey(
                    read_key(path := config.tls_key or path, config.tls_password)
                )
                context.check_privatekey()
            else:
                _use_self_signed(context)
            if config.tls_client_auth != "NONE":
                context.load_verify_locations(str(path := config.tls_client_authorities))
                insists = SSL.VERIFY_FAIL_IF_NO_PEER_CERT * (config.tls_client_auth == "REQUIRE")
                context.set_verify(SSL.VERIFY_PEER | insists)
        except SSL.Error as error:
            reasons = "; ".join(filter(None, (reason[-1] for reason in error.args[0])))
            reason = reasons if os.path.exists(path or "") else "there is no such file"
            raise StartError(f"cannot use {path} for TLS: {reason}") from None
        except (OSError, ValueError) as error:
            raise StartError(f"cannot use {path} for TLS: {error}") from None
        return context

    def note_plain_text(self, ip: str) -> None:
        if ip != self._last_refused:
            _log.warn("Refusing plain text from {ip}, as tls.server.mode is enforcing", ip=ip)
        self._last_refused = ip

    def wrap(self, clock: IReactorTime, protocol: Protocol) -> IProtocol:
        from txrocket.remoting.tls_layer import serve_over_tls

        return serve_over_tls(clock, self, protocol)


def server_tls(config: ServerConfig) -> ServerTls | None:
    return None if config.tls_mode == "DISABLED" else ServerTls(config)


def _use_self_signed(context: Any) -> None:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "txrocket self-signed")])
    span = now - timedelta(days=1), now + timedelta(days=3650)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), *span
    )
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    context.use_certificate(builder.sign(key, hashes.SHA256()))
    context.use_privatekey(key)
    _log.warn("TLS uses a self-signed certificate, which proves nothing; set tls.server.certPath")


class Sniffer(Protocol):
    """Waits for a peer's first byte, and hands its socket to the protocol that this calls for."""

    def __init__(
        self,
        clock: IReactorTime,
        tls: ServerTls,
        timeout_s: float,
        build: Callable[[], Protocol],
        on_done: Callable[["Sniffer", bool], None],
    ) -> None:
        """`on_done` is told whether the socket was handed over."""
        self._clock = clock
        self._tls = tls
        self._build = build
        self._on_done = on_done
        self._alarm = Alarm(clock, self.abort)
        self._timeout_s = timeout_s

    def connectionMade(self) -> None:
        self._socket: Any = self.transport
        twisted_internals.set_read_size(self._socket, NARROW_BYTES)  # as no more is paid for yet
        if self._timeout_s:
            self._alarm.set(self._timeout_s)

    def abort(self) -> None:
        self._socket.abortConnection()

    def connectionLost(self, reason: object = None) -> None:
        self._alarm.clear()
        self._on_done(self, False)

    def dataReceived(self, data: bytes) -> None:
        is_tls = data[0] == _HANDSHAKE
        if self._tls.is_enforced and not is_tls:
            self._tls.note_plain_text(self._socket.getPeer().host)
            self.abort()
            return
        self._alarm.clear()
        self._on_done(self, True)
        protocol = self._tls.wrap(self._clock, self._build()) if is_tls else self._build()
        twisted_internals.switch_protocol(self._socket, protocol)
        protocol.dataReceived(data)
