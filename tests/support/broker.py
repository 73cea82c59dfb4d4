"""A whole broker on a fake machine, and a client that speaks to it in frames."""

from pathlib import Path

from twisted.internet.testing import MemoryReactor

from tests.support.machine import START_S, FakeMachine
from tests.support.peer import Caller, Peer
from tests.support.popping import Popping
from txrocket.broker.broker import Broker
from txrocket.broker.config import BrokerConfig
from txrocket.broker.frontends.remoting.front_end import RemotingFrontEnd
from txrocket.loops import loops
from txrocket.runtime.disk import DiskUsage
from txrocket.settings.sources import Entry
from txrocket.wire import fastjson, requests
from txrocket.wire.addresses import pack_host
from txrocket.wire.bodies import ConsumerData, HeartbeatData, ProducerData, Subscription
from txrocket.wire.codes import PullFlag, ResponseCode
from txrocket.wire.properties import format_properties

ROOT = Path("/data/store")
STORE_HOST = pack_host("127.0.0.1", 10911)
SMALL_FILES = {
    "mappedFileSizeCommitLog": 65536,
    "mappedFileSizeConsumeQueue": 400,
    "maxHashSlotNum": 64,
    "maxIndexNum": 256,
}


def broker_config(**keys):
    keys = {"storePathRootDir": ROOT, "brokerName": "broker-a", "brokerIP1": "127.0.0.1"} | (
        SMALL_FILES | keys
    )
    config = BrokerConfig()
    config.apply(Entry(key, str(value), "test") for key, value in keys.items())
    assert not config.warnings
    return config


class Rig:
    def __init__(self, disk=None, now_s=START_S, **keys):
        self.keys = keys
        self.config = broker_config(**keys)
        self.machine = FakeMachine.new(disk, now_s)
        self.disk, self.clock = self.machine.disk, self.machine.clock
        self.advance, self.settle = self.machine.advance, self.machine.settle
        self.network = MemoryReactor()
        self.network.callLater, self.network.seconds = self.clock.callLater, self.clock.seconds
        self.broker = Broker(self.machine, self.config, self.network)
        self.core = self.broker.core
        self.front_end = RemotingFrontEnd(self.broker, lambda _: STORE_HOST)
        self.broker.start()
        self.settle()
        self.client = self.connect()

    @property
    def now_ms(self):
        return int(self.clock.seconds() * 1000)

    def connect(self, ip="127.0.0.1", credentials=None, budget=None):
        return Client(
            self.front_end.dispatcher(),
            self.clock,
            self.settle,
            ip,
            credentials=credentials,
            budget=budget,
        )

    def expire_old_files(self):
        """Fill some log files, then make the disk so full that all that may go goes."""
        self.client.send_numbered(3, size=40_000, topic="Filler")
        self.advance(5)
        roomy, self.disk.disk_usage = self.disk.disk_usage, DiskUsage(95, 5)
        self.advance(10)
        self.disk.disk_usage = roomy
        self.advance(10)

    @property
    def log_start(self):
        return int(self.disk.names(ROOT / "commitlog")[0])

    def step_clock(self):
        """Make the calls that are due, but not those that they bring about."""
        for call in [
            c for c in self.clock.getDelayedCalls() if c.getTime() <= self.clock.seconds()
        ]:
            if call.active():
                function, arguments = call.func, call.args
                call.cancel()
                function(*arguments)

    def stop(self):
        self.machine.wait(self.broker.stop())

    def reopened(self, disk=None, later_s=0, **keys):
        return Rig(disk or self.disk, self.clock.seconds() + later_s, **(self.keys | keys))

    def restarted(self, later_s=0, **keys):
        self.stop()
        return self.reopened(later_s=later_s, **keys)

    def killed(self, later_s=0, **keys):
        return self.reopened(self.disk.after_kill(), later_s, **keys)

    def after_power_cut(self, random, **keys):
        return self.reopened(self.disk.after_power_cut(random), **keys)


def send_request(topic="Orders", queue=0, properties=None, kind=requests.SendV2, **fields):
    return kind("shop", topic, queue, properties=format_properties(properties or {}), **fields)


def pull_request(topic="Orders", queue=0, offset=0, group="billing", tags="*", hold_s=0, **fields):
    """With `tags` None, the heartbeat's subscription is used."""
    flags = PullFlag.HAS_SUBSCRIPTION if tags is not None else 0
    flags |= PullFlag.MAY_HOLD if hold_s else 0
    flags |= PullFlag.COMMIT_OFFSET if "commit_offset" in fields else 0
    fields |= {"suspend_timeout_millis": int(hold_s * 1000), "subscription": tags or ""}
    return requests.Pull(topic, queue, group, offset, sys_flag=flags, **fields)


def bodies(reply):
    return [record.body for record in loops.decode_records(reply.body)]


def log_offset(receipt):
    return int(receipt.fields["msgId"][-16:], 16)


def decision_request(receipt, decision=8, message_id=None):
    offsets = int(receipt.fields["queueOffset"]), log_offset(receipt)
    return requests.EndTransaction("shop", *offsets, decision, message_id)


class Operations(Caller, Popping):
    """What tests do with a broker, for any client that has `call`."""

    def create_topic(self, topic="Orders", reads=4, writes=None, **fields):
        self.ok(requests.UpdateTopic(topic, reads, reads if writes is None else writes, **fields))

    def send(self, body=b"hello", topic="Orders", queue=0, **properties):
        return self.ok(send_request(topic, queue, properties), body)

    def send_numbered(self, count, start=0, size=0, **more):
        """Returns the bodies."""
        numbered = [b"%d" % number + b"." * size for number in range(start, start + count)]
        for body in numbered:
            self.send(body, **more)
        return numbered

    def send_half(self, body=b"half", topic="Orders", queue=0, **properties):
        properties = {"TRAN_MSG": "true", "PGROUP": "shop"} | properties
        return self.ok(send_request(topic, queue, properties, sys_flag=4), body)

    def decide(self, receipt, decision=8):
        return self.call(decision_request(receipt, decision))

    def by_key(self, key, topic="Orders", **fields):
        reply = self.call(requests.QueryByKey(topic, key, **fields))
        assert reply.code in (ResponseCode.SUCCESS, ResponseCode.QUERY_NOT_FOUND), reply.remark
        return loops.decode_records(reply.body)

    def pull(self, *arguments, **keywords):
        return self.call(pull_request(*arguments, **keywords))

    def read_all(self, topic="Orders", queue=0, offset=0, **keywords):
        records = []
        while (
            reply := self.pull(topic, queue, offset, **keywords)
        ).code != ResponseCode.PULL_NOT_FOUND:
            assert reply.code in (
                ResponseCode.SUCCESS,
                ResponseCode.PULL_RETRY_IMMEDIATELY,
                ResponseCode.PULL_OFFSET_MOVED,
            ), reply.remark
            records += loops.decode_records(reply.body)
            offset = int(reply.fields["nextBeginOffset"])
        return records

    def bodies(self, *arguments, **keywords):
        return [record.body for record in self.read_all(*arguments, **keywords)]

    def join(self, group="billing", client_id="c1", wants=None, version=1, kind="TAG", **fields):
        subscriptions = [
            Subscription(topic, expression, version, kind)
            for topic, expression in (wants or {"Orders": "*"}).items()
        ]
        consumer = ConsumerData(group, **{"subscription_data_set": subscriptions} | fields)
        return self.ok(requests.Heartbeat(), fastjson.encode(HeartbeatData(client_id, [consumer])))

    def join_producers(self, group="shop", client_id="p1"):
        heartbeat = HeartbeatData(client_id, [], [ProducerData(group)])
        return self.ok(requests.Heartbeat(), fastjson.encode(heartbeat))

    def commit(self, offset, topic="Orders", queue=0, group="billing"):
        self.ok(requests.CommitOffset(topic, queue, group, offset))

    def committed(self, topic="Orders", queue=0, group="billing"):
        return int(self.ok(requests.QueryOffset(topic, queue, group)).fields["offset"])

    def stored_offset(self, topic, queue, group="billing"):
        table = self.json(requests.GetAllOffsets())["offsetTable"]
        return table.get(f"{topic}@{group}", {}).get(str(queue), 0)

    def offsets(self, topic="Orders", queue=0):
        kinds = requests.GetMinOffset, requests.GetMaxOffset
        return tuple(int(self.ok(kind(topic, queue)).fields["offset"]) for kind in kinds)

    def json(self, request, shape=dict):
        return fastjson.decode(self.ok(request).body, shape)


class Client(Operations, Peer):
    pass
