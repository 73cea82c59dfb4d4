"""The requests that create, delete and describe topics."""

from contextlib import suppress

from twisted.logger import Logger

from txrocket.broker.config import MAX_QUEUES, BrokerConfig
from txrocket.broker.registrar import Registrar
from txrocket.broker.scheduling.parking import Parking
from txrocket.broker.tables.offsets import Offsets
from txrocket.broker.tables.topics import Topics
from txrocket.remoting.dispatch import Call, Handlers
from txrocket.runtime.errors import StoreUnavailable
from txrocket.store.store import Store
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import MessageQueue, QueueRange, QueueTable, TopicConfig, TopicList
from txrocket.wire.errors import BadRequest
from txrocket.wire.frames import Command, response
from txrocket.wire.names import DELETIONS_TOPIC, check_topic_name

_log = Logger()


class TopicAdmin:
    def __init__(
        self,
        config: BrokerConfig,
        topics: Topics,
        store: Store,
        offsets: Offsets,
        registrar: Registrar,
        parking: Parking,
    ) -> None:
        self._config = config
        self._topics = topics
        self._store = store
        self._offsets = offsets
        self._registrar = registrar
        self._parking = parking

    def serve(self, handlers: Handlers) -> None:
        handlers.add(requests.UpdateTopic, self._update)
        handlers.add(requests.DeleteTopic, self._delete)
        handlers.add(requests.GetTopicStats, self._stats)
        handlers.add(requests.GetAllTopics, lambda *_: response(self._topics.encode()))
        handlers.add(requests.ListSystemTopics, self._list_system_topics)

    def _check_changeable(self, name: str) -> None:
        check_topic_name(name)
        if self._topics.is_system(name):
            raise BadRequest(f"{name} is a system topic, which cannot be changed or deleted")

    async def _update(self, request: requests.UpdateTopic, _: Call) -> Command:
        self._check_changeable(request.topic)
        if max(request.read_queue_nums, request.write_queue_nums) > MAX_QUEUES:
            raise BadRequest(f"a topic has at most {MAX_QUEUES} queues on a broker")
        self._topics.put(
            TopicConfig(
                request.topic,
                request.read_queue_nums,
                request.write_queue_nums,
                request.perm,
                request.topic_filter_type,
                request.topic_sys_flag,
                request.order,
            )
        )
        await self._topics.file.save()
        await self._registrar.caught_up()
        return response()

    async def _delete(self, request: requests.DeleteTopic, call: Call) -> Command:
        name = request.topic
        self._check_changeable(name)
        self._topics.begin_deleting(name)
        try:
            # Offsets go first: left behind, they would skip a new topic's first messages.
            self._offsets.forget_topic(name)
            await self._offsets.file.save()
            # For slaves. Without it they still notice when the topic's offsets start over.
            with suppress(StoreUnavailable):
                self._store.append([self._parking.note(DELETIONS_TOPIC, 0, name.encode())])
            await self._store.delete_topic(name)
        finally:
            self._topics.finish_deleting(name)
        await self._topics.file.save()
        _log.info("Deleted topic {name} for {peer}", name=name, peer=call.connection.peer)
        return response()

    async def _stats(self, request: requests.GetTopicStats, _: Call) -> Command:
        topic, lookup = self._topics.require(request.topic), self._store.lookup
        table = QueueTable({})
        for queue_id in range(max(topic.read_queue_nums, topic.write_queue_nums)):
            queue, offsets = (
                lookup.queue(request.topic, queue_id),
                lookup.offsets(request.topic, queue_id),
            )
            last_ms = await lookup.store_time_ms(queue, offsets.stop - 1)
            key = MessageQueue(self._config.name, queue_id, request.topic)
            table.offset_table[key] = QueueRange(last_ms or 0, offsets.stop, offsets.start)
        return response(fastjson.encode_bare(table))

    def _list_system_topics(self, *_: object) -> Command:
        return response(fastjson.encode(TopicList(sorted(self._topics.system_names))))
