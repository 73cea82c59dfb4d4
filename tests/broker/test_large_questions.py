"""Questions about a whole broker, or a topic of many queues, go in slices and in pages."""

import pytest
from msgspec.structs import replace

from txrocket.broker.consuming import group_progress
from txrocket.broker.frontends.remoting.admin import large_body, topics
from txrocket.broker.metrics import rates, statistics, summary
from txrocket.store.lookup import Lookup
from txrocket.wire import fastjson, requests
from txrocket.wire.bodies import AllProgress, BrokerSummary, ProgressPage
from txrocket.wire.codes import ResponseCode

GROUPS, QUEUES, A_TURN = 12, 60, 20


@pytest.fixture(autouse=True)
def _many_groups(monkeypatch, client):
    monkeypatch.setattr(group_progress, "COST_A_TURN", A_TURN)
    monkeypatch.setattr(group_progress, "PAGE_COST", 2 * QUEUES)
    monkeypatch.setattr(summary, "COST_A_TURN", A_TURN)
    monkeypatch.setattr(summary, "READINGS_A_PAGE", 5)
    monkeypatch.setattr(topics, "RANGES_A_TURN", A_TURN)
    monkeypatch.setattr(large_body, "QUEUES_A_TURN", A_TURN)
    client.create_topic(reads=QUEUES)
    client.send_numbered(3)
    for number in range(GROUPS):
        client.commit(1, group=f"group-{number}")


def pages(client, request, shape):
    page = 0
    while page is not None:
        reply = client.ok(replace(request, page=int(page)))
        yield fastjson.decode(reply.body, shape)
        page = reply.fields.get("nextPage")


@pytest.mark.parametrize(
    "question",
    [
        requests.GetAllProgress(),
        requests.GetAllProgress(page=0),
        requests.GetSummary(),
        requests.GetProgress("group-0"),
        requests.GetTopicStats("Orders"),
        requests.GetTimeSpans("Orders", "group-0"),
    ],
    ids=repr,
)
def test_a_turn_looks_at_few_queues(monkeypatch, rig, client, question):
    looks, offsets = [0], Lookup.offsets

    def counted(*given):
        looks[-1] += 1
        return offsets(*given)

    monkeypatch.setattr(Lookup, "offsets", counted)
    opaque = client.begin(question)
    while (reply := client.peek(opaque)) is None:
        assert len(looks) < 1000
        looks.append(0)
        rig.step_clock()
    assert reply.code == ResponseCode.SUCCESS
    assert sum(looks) >= QUEUES
    assert max(looks) <= A_TURN


def test_all_progress_without_pages_has_apaches_form(client):
    whole = client.json(requests.GetAllProgress(), AllProgress).groups
    assert [len(each[f"group-{n}"][0].offset_table) for n, each in enumerate(whole)] == [
        QUEUES
    ] * GROUPS
    assert client.json(requests.GetAllProgress())["totalDiff"] == 2 * GROUPS


def test_what_no_frame_holds_is_refused_with_a_remedy_and_comes_in_pages(monkeypatch, client):
    monkeypatch.setattr(large_body, "MAX_BODY_BYTES", 10_000)
    refusal = client.call(requests.GetAllProgress())
    assert (refusal.code, "txrocket lag" in refusal.remark) == (ResponseCode.SYSTEM_ERROR, True)
    found = list(pages(client, requests.GetAllProgress(), ProgressPage))
    assert [len(page.topics) for page in found] == [2] * (GROUPS // 2)
    last = found[-1].topics[-1]
    assert (last.group, last.committed[:2], last.ends[:2]) == ("group-11", [1, 0], [3, 0])


def test_a_group_that_goes_between_two_pages_hides_no_other(client):
    found = pages(client, requests.GetAllProgress(), ProgressPage)
    seen = next(found).topics
    client.ok(requests.DeleteGroup("group-0", remove_offset=True))
    seen += [each for page in found for each in page.topics]
    assert [each.group for each in seen] == [f"group-{n}" for n in range(GROUPS)]


def test_the_summarys_pages_add_up_to_the_whole(client):
    whole = client.json(requests.GetSummary(), BrokerSummary)
    first, *others = pages(client, requests.GetSummary(), BrokerSummary)
    assert [len(page.readings) for page in (first, *others)] == [5, 5, 2]
    first.readings += [reading for page in others for reading in page.readings]
    assert first == whole


def test_a_slot_of_many_keys_closes_in_slices_and_keeps_its_totals(monkeypatch, rig):
    monkeypatch.setattr(statistics, "KEYS_A_TURN", A_TURN)
    counts, keys = rig.core.statistics, [("Orders", f"group-{n}") for n in range(3 * A_TURN)]
    rig.advance(rates.SLOT_S)
    for key in keys:
        counts.note_pull(*key, messages=2, size=10)
    rig.clock.rightNow += rates.SLOT_S
    for turn in (1, 2, 3):
        rig.step_clock()
        assert sum(counts.pulled.per_second(key) > 0 for key in keys) == turn * A_TURN
        assert counts.pulled.ever.messages == 2 * len(keys)
    rig.settle()
    assert counts.pulled.recently(rates.SLOT_S)[0].messages == 2 * len(keys)
