"""Fetching a master's offsets: only those that have changed, if it can tell which."""

from typing import Final, NamedTuple

from twisted.internet.interfaces import IReactorTime

from txrocket.broker.replication.master_client import MasterClient
from txrocket.runtime.slices import in_slices
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import ConsumerOffsets
from txrocket.wire.errors import Malformed
from txrocket.wire.frames import Command

DECODED_BYTES_A_TURN: Final = 16 * 1024


class MastersOffsets(NamedTuple):
    table: dict[str, dict[int, int]]  # "topic@group", then queue id
    is_whole: bool
    stamp: str  # to ask for later changes by; empty if the master has none
    log_end: int | None  # the master's at the time, unless it is Apache


async def fetch_offsets(clock: IReactorTime, master: MasterClient, since: str) -> MastersOffsets:
    """Apache and earlier releases know no pages, and answer with all at once."""
    table: dict[str, dict[int, int]] = {}
    page = 0
    first = reply = await master.ask(requests.GetAllOffsets(page, since))
    while True:
        parts = fastjson.cut_table(reply.body, DECODED_BYTES_A_TURN)
        async for (part,) in in_slices(clock, parts, 1):
            table |= fastjson.decode(part, ConsumerOffsets).offset_table
        if (page := number_in(reply, "nextPage") or 0) == 0:
            break
        reply = await master.ask(requests.GetAllOffsets(page, since))
        if _lifetime(reply) != _lifetime(first):
            raise Malformed("the master changed while its offsets were being copied")
    is_whole = first.fields.get("changesOnly") != "true"
    return MastersOffsets(
        table, is_whole, first.fields.get("stamp", ""), number_in(reply, "logEnd")
    )


def number_in(reply: Command, name: str) -> int | None:
    return int(text) if (text := reply.fields.get(name, "")).isdecimal() else None


def _lifetime(reply: Command) -> str:
    return reply.fields.get("stamp", "").partition(":")[0]
