"""Prometheus metrics, from the same snapshot that `sentinel status` shows."""

import itertools
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from sentinel.master.metrics.counters import BUCKETS, EventCounters
from sentinel.model.values import Data

_COUNTERS = {
    "events": ("Events stored.", "kind"),
    "rule_outcomes": ("Decisions of rules.", "rule outcome"),
    "job_results": ("Jobs that ended, for each minion.", "function status"),
    "state_results": ("States that ran.", "result"),
    "losses": ("Notices that events were lost.", ""),
}


def _gauge(name: str, help: str, labels: str, rows: Iterable[tuple[object, ...]]) -> Metric:
    """Each row is its labels, and then its value."""
    family = GaugeMetricFamily(f"sentinel_{name}", help, labels=labels.split())
    for *values, number in rows:
        family.add_metric(list(map(str, values)), float(number))  # type: ignore[arg-type]
    return family


class _Metrics(Collector):
    def __init__(self, status: Data, counts: EventCounters) -> None:
        self._status, self._counts = status, counts

    def collect(self) -> Iterator[Metric]:
        counts = self._counts
        for name, (help, labels) in _COUNTERS.items():
            family = CounterMetricFamily(f"sentinel_{name}", help, labels=labels.split())
            for values, count in (counts.counters[name] or ({} if labels else {(): 0})).items():
                family.add_metric(values, count)
            yield family
        bounds = [*map(str, map(float, BUCKETS)), "+Inf"]
        buckets = list(zip(bounds, map(float, itertools.accumulate(counts.reactions)), strict=True))
        help = "From an event to the return of an action that it caused."
        yield HistogramMetricFamily(
            "sentinel_reaction_seconds", help, buckets, counts.reaction_seconds
        )
        yield from self._of_master()
        yield from self._of_minions()
        yield from self._of_destinations()

    def _of_master(self) -> Iterator[Metric]:
        status = self._status
        yield _gauge("info", "The master's version.", "version", [(status["version"], 1)])
        differences = ((each["name"], len(each["differs"])) for each in status["masters"])
        help = (
            "For each living master on the store, the things in which it differs from the leader."
        )
        yield _gauge("master_differences", help, "master", dict(differences).items())
        yield _gauge("rules", "Rules loaded.", "mode", status["rules"].items())
        yield _gauge("leases", "Containment in force.", "kind", status["leases"].items())
        yield _gauge(
            "jobs_open", "Jobs not yet answered, for each minion.", "state", status["jobs"].items()
        )
        problems, lag = len(status["problems"]), status["reactor_lag"]
        for name, help, value in (
            ("health_problems", "Open problems of the master and minions.", problems),
            ("pauses", "Pauses in force.", len(status["pauses"])),
            ("approvals_pending", "Approvals that wait for a person.", status["approvals"]),
            ("playbook_runs", "Playbook runs under way.", status["runs"]),
            ("reactor_lag_seconds", "Age of the oldest event not yet judged.", lag),
        ):
            yield _gauge(name, help, "", [(value,)])

    def _of_minions(self) -> Iterator[Metric]:
        minions = self._status["minions"].items()
        up = ((name, each["connected"]) for name, each in minions)
        yield _gauge("minion_up", "Whether an accepted minion is connected.", "minion", up)
        depths = ((name, each["spool"]) for name, each in minions if each["spool"] is not None)
        yield _gauge("spool_depth", "Records that a minion has yet to hand over.", "minion", depths)
        beacons = ((name, *pair) for name, each in minions for pair in each["beacons"].items())
        yield _gauge("beacon_healthy", "Whether a beacon works.", "minion beacon", beacons)

    def _of_destinations(self) -> Iterator[Metric]:
        forwarders = self._status["forwarders"]
        for name, help, key in (
            ("lag_events", "Events that a forwarder has yet to read.", "lag"),
            ("lag_seconds", "Age of the oldest of them.", "lag_seconds"),
            ("dead_letters", "Events that its destination refused.", "dead_letters"),
        ):
            yield _gauge(
                f"forwarder_{name}", help, "forwarder", ((f["name"], f[key]) for f in forwarders)
            )
        up = ((each["name"], each["state"] in ("new", "ok")) for each in forwarders)
        yield _gauge("forwarder_up", "Whether its last attempt worked.", "forwarder", up)
        sent = CounterMetricFamily(
            "sentinel_forwarder_sent", "Events delivered.", labels=["forwarder"]
        )
        for each in forwarders:
            sent.add_metric([each["name"]], each["sent"])
        yield sent
        queued = ((each["name"], each["queued"]) for each in self._status["receivers"])
        yield _gauge(
            "messages_queued", "Tickets and notices not yet delivered.", "receiver", queued
        )


def exposition(status: Data, counts: EventCounters) -> bytes:
    return generate_latest(_Metrics(status, counts))
