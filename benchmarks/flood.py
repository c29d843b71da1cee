"""How much does a minion that floods delay another's reaction?

    python benchmarks/flood.py [--events 300] [--batch 1000] [--all-streams]

Two sites take turns. In one, a hostile minion sends on both lanes as fast as its credit comes back,
and a rule counts its events. `onset_ms` is the first reaction: until then the master has served
only the flood, in its largest rounds.
Run it as root, with `sentinel` on the PATH. It exits 1 if the median has doubled.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import msgspec
import zmq
from probes import MarkerWatch

from sentinel.bus import wire
from sentinel.model.records import STREAMS, SpoolPosition, Stream

from support.machine import Machine
from support.peers import Peer, event
from support.site import Site, append, write
from support.waiting import until

MOST_DELAY = 2.0
#: So many of the flood's records are within the size that needs only their stream's credit.
SMALL_BATCH = 800
TAG = "sentinel/beacon/loud/ssh_auth/failed"
RULES = """
name: touch
match: "*/log/any"
do: {it: {local.file.touch: [tgt: web1, args: {name: "MARKERS/{{ data.raw }}"}]}}
---
name: counting
match: sentinel/beacon/*/ssh_auth/failed
count: {at_least: 1000, within: 1m, by: [data.source]}
do: {it: caller.test.ping}
"""


@contextmanager
def _reacting() -> Iterator[tuple[Site, MarkerWatch]]:
    with tempfile.TemporaryDirectory() as folder, closing(Machine()) as machine:
        site = Site(machine, Path(folder))
        (markers := site.root / "markers").mkdir()
        site.rule(RULES.replace("MARKERS", str(markers)))
        log = {"file": str(write(site.root / "log", "")), "tags": {"any": {"regex": ".+"}}}
        site.start_master().minion(beacons={"log": log})
        with closing(MarkerWatch(markers)) as watch:
            yield site, watch


def _flood(
    site: Site,
    batch: int,
    streams: list[Stream],
    stored: "multiprocessing.sharedctypes.Synchronized[int]",
) -> None:
    with site.machine.inside():
        peer = Peer(zmq.Context(), "loud")
        peer.enrol()
        site.accept_keys("loud")
        peer.connect()
        while True:
            for stream in streams:
                peer.seq += batch
                sources = (f"10.0.{n % 250}.{(peer.seq + n) % 251}" for n in range(batch))
                records = [msgspec.msgpack.encode(event(TAG, {"source": s})) for s in sources]
                last = SpoolPosition("0" * 16, stream.start + peer.seq)
                peer.send(wire.Batch(stream.lane, last, records))
            answer = peer.expect(wire.Stored)
            streams = [Stream.of(answer.lane, answer.seq)]
            stored.value += batch


def _reaction_ms(site: Site, watch: MarkerWatch, name: str) -> float:
    began = time.monotonic()
    append(site.root / "log", name)
    time.sleep(0.047)
    until(lambda: watch.count([name]), timeout=120)
    return (watch.seen[name] - began) * 1000


def measure(events: int, batch: int, streams: list[Stream]) -> dict[str, float]:
    with _reacting() as calm, _reacting() as flooded:
        forking = multiprocessing.get_context("fork")
        stored = forking.Value("q", 0)
        (flood := forking.Process(target=_flood, args=(flooded[0], batch, streams, stored))).start()
        try:
            until(lambda: stored.value >= 5 * batch, step=0.1)
            onset = _reaction_ms(*flooded, "onset")
            start, before = time.monotonic(), stored.value
            latencies: tuple[list[float], ...] = ([], [])
            for name in map(str, range(events)):
                for (site, watch), found in zip((calm, flooded), latencies, strict=True):
                    found.append(_reaction_ms(site, watch, name))
            result = {"flood_per_s": (stored.value - before) / (time.monotonic() - start)}
            assert flood.is_alive()
        finally:
            flood.kill()
    for label, found in zip(("calm", "flooded"), latencies, strict=True):
        result[f"{label}_median_ms"] = statistics.median(found)
        result[f"{label}_p95_ms"] = statistics.quantiles(found, n=20)[-1]
    result["onset_ms"] = onset
    result["ratio"] = result["flooded_median_ms"] / result["calm_median_ms"]
    return {name: round(value, 2) for name, value in result.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=300)
    parser.add_argument("--batch", type=int, default=1000, help="records in each of its batches")
    parser.add_argument("--all-streams", action="store_true", help="not just one in each lane")
    args = parser.parse_args()
    every = [Stream(lane, number) for lane, count in STREAMS.items() for number in range(count)]
    streams = [each for each in every if args.all_streams or not each.number]
    batch = min(args.batch, SMALL_BATCH) if args.all_streams else args.batch
    print(json.dumps(result := measure(args.events, batch, streams)))
    return 0 if result["ratio"] < MOST_DELAY else 1


if __name__ == "__main__":
    sys.exit(main())
