"""The index against a plain reading of the log."""

import random

import pytest

from sentinel.control.eventlog import index, log, retention, search
from sentinel.model.events import master_event

TAGS = ["a/b", "a/c", "sentinel/rule/r/fired", "sentinel/x//etc/a", "d/" * 14 + "deep", "x" * 200]
PATTERNS = [None, "a/*", "*/a", "a/b", "salt/rule/*/fired", "*/deep", "[ab]/c", "x" * 200, "none/*"]


@pytest.mark.parametrize("seed", range(2))
def test_every_search_finds_what_a_scan_finds(store, seed, monkeypatch):
    monkeypatch.setattr(search, "MAX_LOOKED_AT", 200)
    monkeypatch.setattr(search, "_STRETCHES_AT_ONCE", 7)
    chance = random.Random(seed)
    for turn in range(4):
        with store.transaction() as tx:
            for _ in range(400):
                data = {
                    "address": f"192.0.2.{chance.randrange(60)}",
                    "pad": "p" * chance.choice([1, 1, 900]),
                }
                tag = chance.choices(TAGS, [30, 10, 3, 2, 1, 1])[0]
                log.append(tx, master_event(tag, data, origin=chance.choice("aab")))
        while turn < 3 and index.catch_up(store):
            pass
    assert index.hourly(store, 0).total() == 1600 + sum(
        event.tag == TAGS[2] for _, event in log.read_back(store, 0, 1 << 62, 9999)
    )
    retention.prune(store, 0, log.head(store) * 7 // 8)
    everything = [event for _, event in log.read_back(store, 0, 1 << 62, 9999)]
    for pattern in PATTERNS * 3:
        query = search.Query(
            pattern, chance.choice([None, "b"]), chance.choice([None, "192.0.2.7"])
        )
        found, before = search.find(store, query, limit := chance.choice([9, 500]))
        while before is not None:
            page, before = search.find(store, query, limit, before=before)
            found += page
        assert found == list(filter(query.matcher(), everything)), query
