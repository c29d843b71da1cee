"""How the master and its fleet are doing."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import msgspec

from sentinel import __version__
from sentinel.control import lease_records
from sentinel.control.eventlog import log, search
from sentinel.control.guards import approvals, pauses_and_silences
from sentinel.control.jobs import outbox
from sentinel.core import problems
from sentinel.master.metrics.counters import BUCKETS, EventCounters
from sentinel.master.operations import forwarders
from sentinel.master.operations.arguments import NoArguments
from sentinel.master.services import Services
from sentinel.master.syndic import link_status
from sentinel.model.names import Principal
from sentinel.model.values import Data, printable
from sentinel.orchestrate import runs

_RECENT_SECONDS = 3600
#: The most of the log that is read, so that the answer stays quick.
_RECENT_BYTES = 64 << 20
_LOOK_BACKS_SHOWN = 10


class _Block(msgspec.Struct):
    address: Annotated[str, msgspec.Meta(max_length=64)]


class _LookBack(msgspec.Struct):
    addresses: int
    blocks: list[_Block]


def minion_health(services: Services, name: str) -> Data:
    vitals = session.vitals if (session := services.connected.get(name)) else None
    return {
        "connected": bool(session),
        "spool": vitals and vitals.spool,
        "beacons": vitals.beacons if vitals else {},
        "services": vitals.services if vitals else {},
    }


def _regions(services: Services) -> Iterator[Data]:
    sizes = Counter(each.syndic for each in services.fleet.regions.minions().values())
    for name in services.config.settings.syndics:
        link = minion_health(services, name)
        state = {"connected": link["connected"], "minions": sizes[name], "lag": link["spool"]}
        yield {"name": name, **state}


def snapshot(services: Services) -> Data:
    db = services.store
    return {
        "version": __version__,
        "problems": [each.view() for each in problems.open_problems(db)],
        "masters": services.masters(),
        "minions": {
            name: minion_health(services, name) for name in sorted(services.fleet.accepted())
        },
        "rules": dict(Counter(rule.mode for rule in services.rules().rules)),
        "pauses": [each.view() for each in pauses_and_silences.load(db).pauses.values()],
        "approvals": approvals.count_waiting(db),
        "leases": {"firewall": 0, **lease_records.count_by_kind(db, services.connected)},
        "jobs": outbox.count_open(db),
        "runs": runs.count_open(db),
        "reactor_lag": round(log.lag(db, "reactor")[1], 3),
        "forwarders": list(forwarders.forwarder_states(services)),
        "receivers": list(forwarders.receiver_states(services)),
        "regions": list(_regions(services)),
        "central": link_status.view(db) if services.config.settings.syndic_master else None,
    }


def health(services: Services, principal: Principal, args: NoArguments) -> Iterator[Data]:
    yield snapshot(services)


def _median_bound(counts: EventCounters) -> float | None:
    seen = 0
    for bound, count in zip(BUCKETS, counts.reactions, strict=False):
        if (seen := seen + count) and seen * 2 >= sum(counts.reactions):
            return bound
    return None


def status(services: Services, principal: Principal, args: NoArguments) -> Iterator[Data]:
    db = services.store
    hour = log.position_at(db, time.time() - _RECENT_SECONDS)
    start = max(hour, log.head(db) - _RECENT_BYTES)
    counts = EventCounters(start)
    counts.catch_up(db)
    recent: Data = {"whole_hour": start == hour, "median_reaction_under": _median_bound(counts)}
    for name in ("events", "rule_outcomes", "job_results", "state_results", "losses"):
        totals: Counter[str] = Counter()
        for labels, count in counts.counters[name].items():
            totals[labels[-1] if labels else "notices"] += count
        recent[name] = dict(totals.most_common())
    more = {"other_versions": _other_versions(services), "look_backs": _look_backs(services)}
    yield {**snapshot(services), "recent": recent, **more}


def _look_backs(services: Services) -> list[Data]:
    """What the minions that first started in the last day would have blocked before that."""
    db, query = services.store, search.Query("sentinel/minion/*/look_back")
    start = log.position_at(db, time.time() - 86400)
    found = []
    for event in search.find(db, query, _LOOK_BACKS_SHOWN, start=start).events:
        with contextlib.suppress(msgspec.ValidationError):
            report = msgspec.convert(event.data, _LookBack)
            latest = list(dict.fromkeys(each.address for each in report.blocks))[:5]
            found.append({"minion": event.origin, "addresses": report.addresses, "latest": latest})
    return found


def _other_versions(services: Services) -> dict[str, list[str]]:
    """The minions that did not run this master's version when they last connected."""
    others: dict[str, list[str]] = {}
    for member in services.fleet.members(sorted(services.keyring.accepted), with_grains=True):
        if (version := member.grains.get("sentinelversion")) not in (None, __version__):
            others.setdefault(printable(str(version)[:100]), []).append(member.id)
    return others
