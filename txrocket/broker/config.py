"""The keys of broker.conf, beyond those of the store."""

import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import attrs

from txrocket._errors import StartError
from txrocket.broker.inert_keys import INERT_KEYS
from txrocket.broker.inert_keys_of_5 import INERT_KEYS_OF_5
from txrocket.runtime.platforms import SYSTEM
from txrocket.settings import values
from txrocket.settings.patterns import AddressList
from txrocket.settings.schema import Unsupported, secret, setting
from txrocket.settings.server import ServerConfig
from txrocket.settings.sources import Entry
from txrocket.store.config import StoreConfig
from txrocket.wire.frames import MAX_FRAME_BYTES
from txrocket.wire.names import TRACE_TOPIC
from txrocket.wire.replication import MAX_CHUNK_BYTES

MAX_QUEUES = 65536
MAX_MEMBERS = 16
_MEMORY_BYTES = SYSTEM.memory_bytes()
# A pull must have room for the body, the properties and its own header.
_LARGEST_BODY = MAX_FRAME_BYTES - 256 * 1024
# Each is read where it is used, and none is a path, an address or a matter of access.
_LIVE_KEYS = """
    brokerPermission autoCreateTopicEnable defaultTopicQueueNums autoCreateSubscriptionGroup
    maxMessageSize notifyConsumerIdsChangedEnable accessMessageInMemoryMaxRatio
    enablePropertyFilter filterSupportRetry storeReplyMessageEnable maxMsgsNumBatch
    defaultQueryMaxNum rejectTransactionMessage transactionTimeOut transactionCheckInterval
    transactionCheckMax longPollingEnable shortPollingTimeMills maxTransferCountOnMessageInMemory
    maxTransferBytesOnMessageInMemory slaveReadEnable slaveTimeout haSlaveFallbehindMax
    haTransferBatchSize fileReservedTime deleteWhen cleanFileForciblyEnable diskMaxUsedSpaceRatio
    diskSpaceCleanForciblyRatio diskSpaceWarningLevelRatio diskMinFreeBytes maxInFlightPerGroup
    maxInFlight topicSendQuotas topicByteQuotas accountSendQuotas accountByteQuotas
"""


def _name_or_host_name(text: str) -> str:
    return values.name(text) if text else socket.gethostname()


def _port(text: str) -> int:
    port = values.integer(0, 65534)(text)
    if port in (1, 2):
        raise ValueError("above 2, as the broker also listens on the port two below")
    return port


def _quotas(text: str) -> dict[str, int]:
    quotas = {}
    for part in filter(str.strip, text.split(";")):
        name, _, limit = map(str.strip, part.rpartition(":"))
        if not re.fullmatch(r"[^\s,]+", name) or name in quotas:
            raise ValueError("NAME:LIMIT, or several with different names joined by ;")
        quotas[name] = values.integer(1, 10**12)(limit)
    return quotas


def _show_quotas(quotas: dict[str, int]) -> str:
    return ";".join(f"{name}:{limit}" for name, limit in quotas.items())


@attrs.define(kw_only=True, slots=False)
class BrokerConfig(ServerConfig, StoreConfig):
    INERT: ClassVar[frozenset[str]] = ServerConfig.INERT | INERT_KEYS | INERT_KEYS_OF_5
    LIVE: ClassVar[frozenset[str]] = frozenset(_LIVE_KEYS.split())
    UNSUPPORTED: ClassVar[Mapping[str, Unsupported]] = {
        **ServerConfig.UNSUPPORTED,
        "duplicationEnable": Unsupported("duplication"),
        "enableDLegerCommitLog": Unsupported("DLedger"),
        "enableLmq": Unsupported("light message queues"),
        "enableMultiDispatch": Unsupported("light message queues"),
        "enableConsumeQueueExt": Unsupported("consume queue extension files"),
        "filterServerNums": Unsupported("filter servers", off="0"),
        "fetchNamesrvAddrByAddressServer": Unsupported("address server look-ups"),
        "messageStorePlugIn": Unsupported("store plug-ins", off=""),
        "readOnlyCommitLogStorePaths": Unsupported("a log in several folders", off=""),
        "disableConsumeIfConsumerReadSlowly": Unsupported("disabling of slow consumers"),
        "startAcceptSendRequestTimeStamp": Unsupported("a start time for sends", off="0"),
        # From 5.x.
        "enableControllerMode": Unsupported("Apache's controller", instead="etcdEndpoints"),
        "enableSlaveActingMaster": Unsupported(
            "slaves that act as masters", instead="etcdEndpoints"
        ),
        "enableRemoteEscape": Unsupported("a way to pass messages on to another broker"),
        "allAckInSyncStateSet": Unsupported("Apache's controller", instead="etcdEndpoints"),
        "asyncLearner": Unsupported("replicas that are never elected"),
        "lockInStrictMode": Unsupported("locks that a majority of replicas grants"),
        "haFlowControlEnable": Unsupported("a limit on the rate of replication"),
        "storeType": Unsupported("queues in RocksDB", off="default"),
        "configManagerVersion": Unsupported("topics and groups in RocksDB", off="v1"),
        "enabledAppendPropCRC": Unsupported("checksums of properties"),
        "forceVerifyPropCRC": Unsupported("checksums of properties"),
        "fetchNameSrvAddrByDnsLookup": Unsupported("a list of name servers from DNS"),
        "rejectPullConsumerEnable": Unsupported("a way to refuse pull consumers"),
        "useStaticSubscription": Unsupported("subscriptions that a group's settings fix"),
        "defaultMessageRequestMode": Unsupported(
            "pop as the default", off="PULL", instead="mqadmin setConsumeMode"
        ),
        "enablePopMessageThreshold": Unsupported("that limit", instead="maxInFlightPerGroup"),
        "coldDataFlowControlEnable": Unsupported("a limit on the rate of reading old data"),
        "timerStopEnqueue": Unsupported("a way to pause timers"),
        "timerStopDequeue": Unsupported("a way to pause timers"),
    }

    cluster: str = setting("brokerClusterName", values.name, "DefaultCluster")
    name: str = setting("brokerName", _name_or_host_name, "")
    port: int = setting("listenPort", _port, "10911")
    advertised_host: str | None = setting("brokerIP1", values.host, "")
    replication_host: str | None = setting("brokerIP2", values.host, "")
    grpc_port: int | None = setting("grpcServerPort", values.optional_port, "")
    grpc_route_address: str | None = setting("grpcAddress", values.optional_address, "")
    region: str = setting("regionId", values.name, "DefaultRegion")
    permission: int = setting("brokerPermission", values.integer(0, 7), "6")

    role: str = setting(
        "brokerRole", values.one_of("ASYNC_MASTER", "SYNC_MASTER", "SLAVE"), "ASYNC_MASTER"
    )
    broker_id: int = setting("brokerId", values.integer(), "0")
    ha_master_address: str | None = setting("haMasterAddress", values.optional_address, "")
    ha_allowed: AddressList = setting("haAllowedAddresses", lambda text: AddressList([text]), "")
    ha_heartbeat_ms: int = setting("haSendHeartbeatInterval", values.integer(1), "5000")
    ha_silence_ms: int = setting("haHousekeepingInterval", values.integer(1), "20000")
    ha_chunk_bytes: int = setting(
        "haTransferBatchSize", values.integer(1, MAX_CHUNK_BYTES), "32768"
    )
    max_slave_lag_bytes: int = setting("haSlaveFallbehindMax", values.integer(1), "268435456")
    copies_wanted: int = setting("inSyncReplicas", values.integer(1), "1")
    slave_timeout_ms: int = setting("slaveTimeout", values.integer(1), "3000")
    slave_reads: bool = setting("slaveReadEnable", values.boolean, "false")
    promotion_wait_ms: int = setting("promotionReadOnlyTime", values.integer(), "60000")

    etcd_endpoints: tuple[str, ...] = setting("etcdEndpoints", values.urls, "")
    etcd_key_prefix: str = setting("etcdKeyPrefix", str, "/txrocket/")
    etcd_user: str = setting("etcdUser", str, "")
    etcd_password: str = secret("etcdPassword")
    etcd_authorities: Path | None = setting("etcdTrustCertPath", values.optional_path, "")
    etcd_certificate: Path | None = setting("etcdCertPath", values.optional_path, "")
    etcd_key: Path | None = setting("etcdKeyPath", values.optional_path, "")
    min_in_sync: int = setting("minInSyncReplicas", values.integer(1, MAX_MEMBERS), "1")
    master_address: str | None = setting("masterAddress", values.optional_address, "")

    acl_enabled: bool = setting("aclEnable", values.boolean, "false")
    access_key: str = setting("brokerAccessKey", str, "")

    name_servers: tuple[str, ...] = setting("namesrvAddr", values.addresses, "")
    register_period_ms: int = setting("registerNameServerPeriod", values.integer(), "30000")
    register_timeout_ms: int = setting("registerBrokerTimeoutMills", values.integer(1), "6000")
    compress_registration: bool = setting("compressedRegister", values.boolean, "false")

    auto_create_topics: bool = setting("autoCreateTopicEnable", values.boolean, "true")
    template_queues: int = setting("defaultTopicQueueNums", values.integer(1, MAX_QUEUES), "8")
    cluster_topic_enabled: bool = setting("clusterTopicEnable", values.boolean, "true")
    broker_topic_enabled: bool = setting("brokerTopicEnable", values.boolean, "true")
    trace_topic_enabled: bool = setting("traceTopicEnable", values.boolean, "false")
    trace_topic: str = setting("msgTraceTopicName", values.name, TRACE_TOPIC)
    trace_on: bool = setting("traceOn", values.boolean, "true")
    max_body_bytes: int = setting("maxMessageSize", values.integer(1, _LARGEST_BODY), "4194304")

    topic_send_quotas: dict[str, int] = setting("topicSendQuotas", _quotas, "", _show_quotas)
    topic_byte_quotas: dict[str, int] = setting("topicByteQuotas", _quotas, "", _show_quotas)
    account_send_quotas: dict[str, int] = setting("accountSendQuotas", _quotas, "", _show_quotas)
    account_byte_quotas: dict[str, int] = setting("accountByteQuotas", _quotas, "", _show_quotas)

    auto_create_groups: bool = setting("autoCreateSubscriptionGroup", values.boolean, "true")
    notify_members: bool = setting("notifyConsumerIdsChangedEnable", values.boolean, "true")
    offset_save_interval_ms: int = setting("flushConsumerOffsetInterval", values.integer(1), "5000")
    young_log_percent: int = setting("accessMessageInMemoryMaxRatio", values.integer(0, 100), "40")

    sql_enabled: bool = setting("enablePropertyFilter", values.boolean, "true")
    filter_retries: bool = setting("filterSupportRetry", values.boolean, "false")
    store_replies: bool = setting("storeReplyMessageEnable", values.boolean, "true")
    max_query_count: int = setting("maxMsgsNumBatch", values.integer(1), "64")
    unique_query_count: int = setting("defaultQueryMaxNum", values.integer(1), "32")
    progress_save_interval_ms: int = setting("flushDelayOffsetInterval", values.integer(1), "10000")

    reject_transactions: bool = setting("rejectTransactionMessage", values.boolean, "false")
    transaction_timeout_ms: int = setting("transactionTimeOut", values.integer(), "6000")
    check_interval_ms: int = setting("transactionCheckInterval", values.integer(1), "60000")
    max_checks: int = setting("transactionCheckMax", values.integer(), "15")

    long_polling: bool = setting("longPollingEnable", values.boolean, "true")
    short_poll_ms: int = setting("shortPollingTimeMills", values.integer(), "1000")
    max_pull_count: int = setting("maxTransferCountOnMessageInMemory", values.integer(1), "32")
    max_pull_bytes: int = setting("maxTransferBytesOnMessageInMemory", values.integer(1), "262144")
    max_group_in_flight: int = setting("maxInFlightPerGroup", values.integer(1), "100000")
    max_in_flight: int = setting("maxInFlight", values.integer(1), "5000000")

    # Not a key. `txrocket up` clears it for its default port, which may be taken.
    insists_on_grpc_port: bool = True

    def apply(self, entries: Iterable[Entry]) -> None:
        super().apply(entries)
        # As on Apache, so that promoting takes one key.
        if self.broker_id and self.role != "SLAVE" and not self.etcd_endpoints:
            self.warnings.append(f"brokerId is ignored, as a {self.role} always has the id 0")
            self.broker_id = 0

    def assign(self, texts: dict[str, str]) -> None:
        super().assign(texts)
        for conflict in self.conflicts():  # or it would be saved, and stop the next start
            raise StartError(conflict)

    def conflicts(self) -> Iterator[str]:
        if (self.account_send_quotas or self.account_byte_quotas) and not self.acl_enabled:
            yield "a quota for an account needs aclEnable=true, as no sender has an account without"
        wanted = f"inSyncReplicas is {self.copies_wanted}"
        if self.etcd_endpoints:
            if self.copies_wanted > self.min_in_sync:
                yield f"{wanted}, but an elected set goes by minInSyncReplicas; raise that"
        elif self.role == "SLAVE" and self.broker_id == 0:
            yield "brokerRole=SLAVE needs a brokerId above 0, which is the master's"
        elif self.role == "SYNC_MASTER" and self.copies_wanted > 2:
            yield (
                f"{wanted}, but a SYNC_MASTER waits for one slave; set it to 2, "
                "or use etcdEndpoints with minInSyncReplicas"
            )

    @property
    def address(self) -> str:
        return f"{self.advertised_host}:{self.port}"

    @property
    def grpc_address(self) -> str | None:
        """Where routes send gRPC clients."""
        if self.grpc_port is None:
            return None
        return self.grpc_route_address or f"{self.advertised_host}:{self.grpc_port}"

    @property
    def young_log_bytes(self) -> int:
        """How much of the log's end is taken to be in memory."""
        return _MEMORY_BYTES * self.young_log_percent // 100
