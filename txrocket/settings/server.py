"""The settings that the name server and the broker share."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar

import attrs
from twisted.logger import Logger

from txrocket._errors import StartError
from txrocket._values import Tls
from txrocket.settings import values
from txrocket.settings.schema import Config, Unsupported, secret, setting
from txrocket.settings.sources import Entry, read_conf_file

DATA_FOLDER = "txrocket-data"

_NETTY_KEYS = """
    serverWorkerThreads serverCallbackExecutorThreads serverSelectorThreads
    serverOnewaySemaphoreValue serverAsyncSemaphoreValue serverSocketSndBufSize
    serverSocketRcvBufSize serverSocketBacklog serverPooledByteBufAllocatorEnable
    writeBufferHighWaterMark writeBufferLowWaterMark useEpollNativeSelector
    tls.server.authClient tls.test.mode.enable serverNettyWorkerGroupEnable
    enableShutdownGracefully shutdownWaitTimeSeconds
"""
_NETTY_CLIENT_KEYS = """
    clientWorkerThreads clientCallbackExecutorThreads clientOnewaySemaphoreValue
    clientAsyncSemaphoreValue connectTimeoutMillis channelNotActiveInterval
    clientChannelMaxIdleTimeSeconds clientSocketSndBufSize clientSocketRcvBufSize
    clientPooledByteBufAllocatorEnable clientCloseSocketIfTimeout scanAvailableNameSrv
    isScanAvailableNameSrv disableCallbackExecutor disableNettyWorkerGroup
    maxReconnectIntervalTimeSeconds enableReconnectForGoAway
"""


def _key_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(";"))))


@attrs.define(kw_only=True, slots=False)
class ServerConfig(Config):
    INERT: ClassVar[frozenset[str]] = frozenset((_NETTY_KEYS + _NETTY_CLIENT_KEYS).split())
    UNSUPPORTED: ClassVar[Mapping[str, Unsupported]] = {
        **dict.fromkeys(
            ("authenticationEnabled", "authorizationEnabled"),
            Unsupported("the users and policies of 5.x", instead="aclEnable or namesrvAclEnable"),
        ),
        "socksProxyConfig": Unsupported("SOCKS proxies", off="{}"),
    }

    bind_hosts: tuple[str, ...] = setting("bindAddress", values.hosts, "")
    idle_timeout_s: int = setting("serverChannelMaxIdleTimeSeconds", values.integer(), "120")
    metrics_port: int | None = setting("metricsPort", values.optional_port, "")
    home: Path | None = setting("rocketmqHome", values.optional_path, "")
    fixed_keys: tuple[str, ...] = setting("configBlackList", _key_list, "")
    log_level: str = setting(
        "logLevel", values.one_of("DEBUG", "INFO", "WARN", "ERROR"), "info", str.lower
    )
    log_format: str = setting("logFormat", values.one_of("TEXT", "JSON"), "text", str.lower)

    tls_file: Path | None = setting("tls.config.file", values.optional_path, "")
    tls_mode: str = setting(
        "tls.server.mode",
        values.one_of("DISABLED", "PERMISSIVE", "ENFORCING"),
        "permissive",
        str.lower,
    )
    tls_certificate: Path | None = setting("tls.server.certPath", values.optional_path, "")
    tls_key: Path | None = setting("tls.server.keyPath", values.optional_path, "")
    tls_password: str = secret("tls.server.keyPassword")
    tls_client_auth: str = setting(
        "tls.server.need.client.auth",
        values.one_of("NONE", "OPTIONAL", "REQUIRE"),
        "none",
        str.lower,
    )
    tls_client_authorities: Path | None = setting(
        "tls.server.trustCertPath", values.optional_path, ""
    )

    # A broker's own connections. They are here as both servers may share one tls.config.file.
    dials_tls: bool = setting("tls.enable", values.boolean, "false")
    uses_tls: bool = setting("useTLS", values.boolean, "false")
    checks_servers: bool = setting("tls.client.authServer", values.boolean, "false")
    tls_server_authorities: Path | None = setting(
        "tls.client.trustCertPath", values.optional_path, ""
    )
    tls_own_certificate: Path | None = setting("tls.client.certPath", values.optional_path, "")
    tls_own_key: Path | None = setting("tls.client.keyPath", values.optional_path, "")
    tls_own_password: str = secret("tls.client.keyPassword")

    def apply(self, entries: Iterable[Entry]) -> None:
        """Keys given here win over those of `tls.config.file`."""
        entries = list(entries)
        named = [entry for entry in entries if entry.key.lower() == "tls.config.file"]
        from_file = []
        try:
            path = values.optional_path(named[-1].text) if named else self.tls_file
            from_file = read_conf_file(str(path)) if path else []
        except ValueError:
            pass  # the key is named below, with all else that is wrong
        except StartError as error:
            from_file = [
                Entry("", "", named[-1].origin if named else "tls.config.file", str(error))
            ]
        super().apply([*from_file, *entries])

    @property
    def acl_home(self) -> Path:
        return self.home or Path(os.environ.get("ROCKETMQ_HOME", ""))

    @property
    def outgoing_tls(self) -> Tls | None:
        tls = Tls(
            ca_file=self.tls_server_authorities,
            certificate_file=self.tls_own_certificate,
            key_file=self.tls_own_key,
            key_password=self.tls_own_password,
            verify=self.checks_servers or self.tls_server_authorities is not None,
        )
        return tls if self.dials_tls or self.uses_tls else None

    def log_notes(self, log: Logger) -> None:
        for warning in self.warnings:
            log.warn("{warning}", warning=warning)
        if self.inert_keys:
            log.info(
                "These keys have no effect on txrocket: {keys}", keys=" ".join(self.inert_keys)
            )
