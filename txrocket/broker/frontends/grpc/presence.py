"""The calls by which a client says who it is, learns its settings, stays alive and leaves."""

from contextlib import suppress
from typing import Final

from txrocket._errors import Refusal
from txrocket.access.accounts import SUB, AccessDenied
from txrocket.broker.core import Core
from txrocket.broker.frontends.grpc import node_sdk
from txrocket.broker.frontends.grpc.call import OK, Call, group_name, topic_name
from txrocket.broker.frontends.grpc.clients import Clients, SdkClient, subscription_of
from txrocket.broker.frontends.grpc.receiving import USUAL_POLL_MS
from txrocket.broker.popping.gate import MAX_INVISIBLE_MS
from txrocket.wire.bodies import GroupConfig
from txrocket.wire.codes import MAX_POP_COUNT
from txrocket.wire.grpc_codes import ClientType, Code
from txrocket.wire.grpc_schema import Proto, messages, set_ms

# Apache's, for a group with no policy of its own.
_RETRY_DELAYS_MS: Final = [
    1000 * seconds for seconds in (1, 5, 10, 30, *range(60, 601, 60), 1200, 1800, 3600, 7200)
]
_SEND_BACKOFF: Final = messages.RetryPolicy(
    max_attempts=3,
    exponential_backoff={"initial": {"nanos": 10_000_000}, "max": {"seconds": 1}, "multiplier": 2},
)


class Presence:
    def __init__(self, core: Core, clients: Clients) -> None:
        self._clock = core.machine.clock
        self._config = core.config
        self._groups = core.groups
        self._clients = clients

    async def telemetry(self, call: Call) -> list[Proto]:
        """Answer settings with the same, filled in. We ask for nothing else that it could bring."""
        if not call.request.HasField("settings") or not (client := self._greet(call)):
            return []
        settings = call.request.settings
        _check_type(settings.client_type)
        is_first, client.telemetry = client.telemetry is not call.stream, call.stream
        if settings.client_type == ClientType.PRODUCER:
            client.sends_to |= {topic_name(topic) for topic in settings.publishing.topics}
            self._fill_in_for_producer(settings)
        else:
            _fill_in_for_consumer(call, self._note_consumer(client, settings))
        settings.metric.on = False
        settings.metric.SetInParent()
        await self._clients.enrol(client)
        reply = messages.TelemetryCommand(status=OK, settings=settings)
        if is_first and call.stream and call.is_wanted and node_sdk.is_behind(call):
            node_sdk.repeat_settings(self._clock, call.stream, reply)
        return [reply]

    def _fill_in_for_producer(self, settings: Proto) -> None:
        settings.publishing.max_body_size = self._config.max_body_bytes
        settings.publishing.validate_message_type = True
        settings.backoff_policy.CopyFrom(_SEND_BACKOFF)

    def _note_consumer(self, client: SdkClient, settings: Proto) -> GroupConfig:
        """What it has no right to is left out. Its receives then fail, and the SDK shows why."""
        name, account = group_name(settings.subscription.group), client.session.account
        with suppress(AccessDenied):
            client.session.require_group(name)
            client.group, client.is_push = name, settings.client_type == ClientType.PUSH_CONSUMER
            client.subscriptions = {
                (topic := topic_name(entry.topic)): subscription_of(topic, entry.expression)
                for entry in settings.subscription.subscriptions
                if account is None or account.may(entry.topic.name, SUB)
            }
            return self._groups.by_name.get(name) or GroupConfig(name)
        return GroupConfig(name)

    async def heartbeat(self, call: Call) -> list[Proto]:
        request = call.request
        _check_type(request.client_type)
        if client := self._greet(call):
            if request.client_type != ClientType.PRODUCER:
                call.session.require_group(name := group_name(request.group))
                client.group, client.is_push = name, request.client_type == ClientType.PUSH_CONSUMER
            await self._clients.enrol(client)
        return [messages.HeartbeatResponse(status=OK)]

    async def terminate(self, call: Call) -> list[Proto]:
        if client := self._clients.find(call):
            self._clients.drop(client, said_goodbye=True)
        return [messages.NotifyClientTerminationResponse(status=OK)]

    def _greet(self, call: Call) -> SdkClient | None:
        """None if the call is over already."""
        stream = call.stream
        return self._clients.greet(call, stream.connection) if stream and stream.is_open else None


def _check_type(client_type: int) -> None:
    if client_type not in list(ClientType):
        remark = "this broker serves producers, push consumers and simple consumers only"
        raise Refusal(Code.UNRECOGNIZED_CLIENT_TYPE, remark)


def _fill_in_for_consumer(call: Call, group: GroupConfig) -> None:
    settings = call.request.settings
    subscription, backoff = settings.subscription, settings.backoff_policy
    subscription.fifo = group.consume_message_orderly
    subscription.receive_batch_size = MAX_POP_COUNT
    set_ms(subscription.long_polling_timeout, USUAL_POLL_MS)
    backoff.Clear()
    backoff.max_attempts = min(max(group.retry_max_times, 0) + 1, 2**31 - 1)
    delays_ms = [min(ms, MAX_INVISIBLE_MS) for ms in group.retry_delays_ms or _RETRY_DELAYS_MS]
    if node_sdk.is_behind(call):
        node_sdk.set_backoff(backoff, delays_ms)
    else:
        for delay_ms in delays_ms:
            set_ms(backoff.customized_backoff.next.add(), delay_ms)
