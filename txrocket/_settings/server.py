"""The settings that the name server and the broker share."""

from collections.abc import Mapping
from typing import ClassVar

import attrs
from twisted.logger import Logger

from txrocket._settings import values
from txrocket._settings.schema import Config, Unsupported, setting

DATA_FOLDER = "txrocket-data"

_NETTY_KEYS = """
    rocketmqHome serverWorkerThreads serverCallbackExecutorThreads serverSelectorThreads
    serverOnewaySemaphoreValue serverAsyncSemaphoreValue serverSocketSndBufSize
    serverSocketRcvBufSize serverSocketBacklog serverPooledByteBufAllocatorEnable
    writeBufferHighWaterMark writeBufferLowWaterMark useEpollNativeSelector
"""


@attrs.define(kw_only=True, slots=False)
class ServerConfig(Config):
    INERT: ClassVar[frozenset[str]] = frozenset(_NETTY_KEYS.split())
    UNSUPPORTED: ClassVar[Mapping[str, Unsupported]] = {
        "aclEnable": Unsupported("access control"),
        "tls.enable": Unsupported("TLS"),
        "tls.server.mode": Unsupported("TLS", off="disabled"),
        "useTLS": Unsupported("TLS"),
    }

    bind_hosts: tuple[str, ...] = setting("bindAddress", values.hosts, "")
    idle_timeout_s: int = setting("serverChannelMaxIdleTimeSeconds", values.integer(), "120")

    def log_notes(self, log: Logger) -> None:
        for warning in self.warnings:
            log.warn("{warning}", warning=warning)
        if self.inert_keys:
            log.info(
                "These keys have no effect on txrocket: {keys}", keys=" ".join(self.inert_keys)
            )
