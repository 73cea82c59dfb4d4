"""The elector of production: one key of etcd for each replica set, and etcd's leases."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec import Struct, field
from zope.interface import implementer

from txrocket._errors import InvalidArgument, StartError
from txrocket._values import Tls
from txrocket.broker.config import BrokerConfig
from txrocket.broker.replication.electors.elector import IElector, Reading
from txrocket.broker.replication.electors.etcd_node import EtcdNode, NodeFailure
from txrocket.broker.replication.electors.etcd_nodes import EtcdNodes
from txrocket.remoting.tls import Secure, client_tls

# etcd's answers. They leave out what is zero or empty, and msgspec does the base64 of bytes.


class _Header(Struct):
    cluster_id: int


class _Answer(Struct):
    header: _Header


class _KeyValue(Struct):
    mod_revision: int
    value: bytes = b""


class _Found(Struct):
    kvs: list[_KeyValue] = field(default_factory=list)

    @property
    def reading(self) -> Reading:
        return (
            Reading(self.kvs[0].value, self.kvs[0].mod_revision) if self.kvs else Reading(None, 0)
        )


class _Range(_Found, kw_only=True):
    header: _Header


class _Step(Struct):
    response_range: _Found | None = None


class _Transaction(_Answer):
    responses: list[_Step]


class _Lease(_Answer):
    id: int = field(name="ID")
    seconds_left: int = field(name="TTL", default=0)


class _Renewal(Struct):
    result: _Lease


@implementer(IElector)
class EtcdElector:
    """Each of its requests is safe to repeat. Creating one may raise StartError."""

    def __init__(self, reactor: Any, config: BrokerConfig) -> None:
        if bool(config.etcd_user) != bool(config.etcd_password):
            raise StartError("etcdUser and etcdPassword go together, but only one of them is set")
        secure, account = _secure(reactor, config), (config.etcd_user, config.etcd_password)
        nodes = [EtcdNode(reactor, url, secure, *account) for url in config.etcd_endpoints]
        self._nodes = EtcdNodes(reactor, nodes)
        self._key = {"key": f"{config.etcd_key_prefix}{config.cluster}/{config.name}".encode()}

    async def read(self) -> Reading:
        return await self._nodes.ask(self._read)

    async def _read(self, node: EtcdNode) -> Reading:
        return (await node.call("kv/range", self._key, _Range)).reading

    async def swap(self, expected: Reading, value: bytes) -> Reading:
        # The value is compared too, as an etcd that was restored or replaced reuses revisions.
        conditions: list[dict[str, object]] = (
            [{"target": "CREATE", "create_revision": 0}]
            if expected.value is None
            else [
                {"target": "MOD", "mod_revision": str(expected.revision)},
                {"target": "VALUE", "value": expected.value},
            ]
        )
        read = {"request_range": self._key}
        request = {
            "compare": [{**self._key, "result": "EQUAL", **each} for each in conditions],
            "success": [{"request_put": {**self._key, "value": value}}, read],
            "failure": [read],
        }

        async def transact(node: EtcdNode) -> Reading:
            for step in (await node.call("kv/txn", request, _Transaction)).responses:
                if step.response_range:
                    return step.response_range.reading
            raise NodeFailure("leaves the value out of its answer")

        return await self._nodes.ask(transact)

    async def grant_lease(self, seconds: int) -> int:
        request = {"TTL": seconds}
        return (await self._nodes.ask(lambda node: node.call("lease/grant", request, _Lease))).id

    async def renew_lease(self, lease: int) -> bool:
        async def renew(node: EtcdNode) -> bool:
            renewal = await node.call("lease/keepalive", {"ID": str(lease)}, _Renewal)
            return renewal.result.seconds_left > 0

        return bool(lease) and await self._nodes.ask(partial(self._lease_lives, renew))

    async def has_lease(self, lease: int) -> bool:
        async def look(node: EtcdNode) -> bool:
            answer = await node.call("lease/timetolive", {"ID": str(lease)}, _Lease)
            return answer.seconds_left >= 0  # 0 in its last second

        return bool(lease) and await self._nodes.ask(partial(self._lease_lives, look))

    async def _lease_lives(
        self, ask: Callable[[EtcdNode], Awaitable[bool]], node: EtcdNode
    ) -> bool:
        """etcd answers for leases without a quorum, so a leader that is cut off, or is behind, may
        not know of one. A read needs a quorum and brings the node up to date.
        """
        if await ask(node):
            return True
        await self._read(node)
        return await ask(node)

    async def revoke_lease(self, lease: int) -> None:
        async def revoke(node: EtcdNode) -> None:
            try:
                await node.call("lease/revoke", {"ID": str(lease)}, _Answer)
            except NodeFailure as failure:
                if "lease not found" not in failure.said:
                    raise

        if lease:
            await self._nodes.ask(revoke)

    async def close(self) -> None:
        await self._nodes.close()


def _secure(reactor: Any, config: BrokerConfig) -> Secure | None:
    files = config.etcd_authorities, config.etcd_certificate, config.etcd_key
    if not any(url.startswith("https:") for url in config.etcd_endpoints):
        if any(files):
            raise StartError("TLS files are given for etcd, but none of etcdEndpoints is https://")
        return None
    if config.etcd_key and not config.etcd_certificate:
        raise StartError("etcdKeyPath needs etcdCertPath")
    tls = Tls(
        ca_file=config.etcd_authorities,
        certificate_file=config.etcd_certificate,
        key_file=config.etcd_key,
    )
    try:
        return client_tls(tls, reactor)
    except InvalidArgument as error:
        raise StartError(f"for etcd, {error}") from None
