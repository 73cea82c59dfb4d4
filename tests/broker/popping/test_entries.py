"""The table of messages in flight, against a dict."""

from random import Random

import pytest

from txrocket.broker.popping import entries
from txrocket.broker.popping.entries import NEVER, Entries


@pytest.mark.parametrize("seed", range(30))
def test_it_holds_what_a_dict_would(seed, monkeypatch):
    monkeypatch.setattr(entries, "CHUNK_ENTRIES", 8)
    random, table, model, end = Random(seed), Entries(), {}, 0
    for _ in range(300):
        some, kind = random.randrange(end + 1), random.random()
        if kind < 0.4:
            start = end if kind < 0.2 else some
            offsets = sorted(random.sample(range(start, start + 20), random.randint(1, 20)))
            table.add(offsets, *(rest := tuple(random.randrange(100) for _ in range(3))))
            model |= {offset: (offset, *rest) for offset in offsets}
            end = max(end, offsets[-1] + 1)
        elif kind < 0.6:
            wanted, now = list(range(some, some + random.randint(1, 20))), random.randrange(60)
            stamp = model.get(some, (0, 0, 0))[2]
            good = [o for o in wanted if o in model and model[o][2] == stamp and model[o][1] > now]
            assert table.remove_stamped(wanted, stamp, now) == sorted(set(wanted) - set(good))
            model = {offset: entry for offset, entry in model.items() if offset not in good}
        elif kind < 0.9:
            for offset in range(some, some + random.choice((1, 40))):
                assert table.remove(offset) == (model.pop(offset, None) is not None)
        else:
            now = random.randrange(60)
            due, next_ms = table.due(now, most_chunks=1000)
            assert due == sorted(entry for entry in model.values() if entry[1] <= now)
            for offset, *_ in due:
                table.remove(offset)
                del model[offset]
            assert now < next_ms <= min((entry[1] for entry in model.values()), default=NEVER)
        assert (table.count, table.first) == (len(model), min(model, default=NEVER))
        assert table.get(some) == model.get(some)
        assert list(table.beginning_at(some)) == sorted(e for e in model.values() if e[0] >= some)


def test_stragglers_do_not_keep_a_chunk_each():
    table = Entries()
    table.add(range(100_000), 0, 0, 0)
    for offset in range(100_000):
        if offset % 200:
            table.remove(offset)
    assert table.count == 500
    assert len(table._chunks) <= 500 / 32
