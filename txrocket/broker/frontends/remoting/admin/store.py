"""The requests that show a queue's entries, and that clean the store up."""

from typing import Final

from txrocket.broker.clients.members import Members
from txrocket.broker.frontends.remoting.routes import Routes
from txrocket.store.store import Store
from txrocket.wire import fastjson, requests
from txrocket.wire.errors import BadRequest, quoted
from txrocket.wire.frames import Command, response

MAX_ENTRIES: Final = 10_000


class StoreRequests:
    def __init__(self, store: Store, members: Members) -> None:
        self._store = store
        self._members = members

    def serve(self, routes: Routes) -> None:
        routes.add_for_admins(requests.GetQueueEntries, self._entries)
        routes.add_for_admins(requests.DeleteExpiredLog, self._delete_expired)
        # The files of expired entries and of deleted topics go with the next checkpoint.
        routes.add_for_admins(requests.CleanExpiredQueues, self._checkpoint)
        routes.add_for_admins(requests.CleanUnusedTopics, self._checkpoint)

    async def _entries(self, request: requests.GetQueueEntries, *_: object) -> Command:
        lookup = self._store.lookup
        queue = lookup.queue(request.topic, request.queue_id)
        offsets = lookup.offsets(request.topic, request.queue_id)
        if queue is None or request.index not in offsets:
            raise BadRequest(
                f"queue {request.queue_id} of {quoted(request.topic)} has the entries from "
                f"{offsets.start} to before {offsets.stop}, so not {request.index}"
            )
        entries = await lookup.entries(queue, request.index, min(request.count, MAX_ENTRIES))
        group = self._members.consumers.get(request.consumer_group)
        subscription = group.subscriptions.get(request.topic) if group else None
        is_offline = request.consumer_group and subscription is None
        body = {
            "minQueueIndex": offsets.start,
            "maxQueueIndex": offsets.stop,
            "queueData": [
                {"physicOffset": log_offset, "physicSize": size, "tagsCode": code}
                for log_offset, size, code in entries
            ],
            "subscriptionData": subscription,
            "filterData": "the group is not online for this topic" if is_offline else None,
        }
        return response(fastjson.encode(body))

    async def _delete_expired(self, *_: object) -> Command:
        await self._store.clean_now()
        return response()

    async def _checkpoint(self, *_: object) -> Command:
        await self._store.checkpoint()
        return response()
