"""`look-back`: what the rules would have blocked, by this host's recent logs. Nothing is run."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from sentinel.beacons import definitions
from sentinel.beacons.kept_beacons import DISCOVERED, FROM_MASTER, FROM_PILLAR, MASTERS_PROXIES
from sentinel.beacons.library.discovery import discoverer
from sentinel.beacons.recent_logs import RecentLogs
from sentinel.beacons.replay import Replay as BeaconReplay
from sentinel.beacons.service_options import DISCOVERY
from sentinel.cli.command import Command, duration
from sentinel.cli.output import table, tell
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.loader import load_master, load_minion, protected_by
from sentinel.core.config.settings import MinionConfig
from sentinel.core.config.yamlfile import files_in
from sentinel.core.guards.approval_reasons import is_private
from sentinel.core.guards.familiar_addresses import ACCEPTED
from sentinel.core.shipped import shipped_folder
from sentinel.core.targeting.matching import compile_target
from sentinel.minion.services import MinionServices
from sentinel.model.drills import is_drill
from sentinel.model.errors import SentinelError
from sentinel.model.events import Event
from sentinel.model.network import parse_network
from sentinel.model.units import format_duration, format_time
from sentinel.model.values import Data, normalise
from sentinel.plugin.beacons import FollowLog
from sentinel.reactor.evaluator import Decision
from sentinel.reactor.loader import RuleLoader
from sentinel.reactor.replay import OfflineEnvironment, Replay, real_actions
from sentinel.reactor.rules import RuleSet

#: Of each beacon's events, only so many of the latest are judged.
_MAX_EVENTS = 50_000


def _rules(folder: Path) -> RuleSet:
    """This folder's rules if it has any, as beside a master, and otherwise the built-in ones."""
    if (folder / "reactor.d").is_dir():
        return RuleLoader(load_master(folder), last_good="use").load().rules
    with TemporaryDirectory() as empty:
        files = files_in(shipped_folder("reactor.d"), ".yaml")
        return RuleLoader(load_master(Path(empty)), files=files).load().rules


def _beacons(config: MinionConfig) -> definitions.Definitions:
    """The minion's beacons. If it has found no server yet, they are looked for now."""
    folder, state = config.paths.config, config.paths.state
    proxies = list(protected_by(folder, "master", "trusted_proxies"))
    beacons = definitions.load(folder, ChangeDetector(), state, proxies=proxies)
    if DISCOVERED.file_in(state).exists() or DISCOVERY not in beacons.good:
        return beacons
    with TemporaryDirectory() as scratch:
        for kept in (FROM_MASTER, FROM_PILLAR, MASTERS_PROXIES):
            kept.keep(Path(scratch), kept.read(state))
        discoverer(beacons.good[DISCOVERY].settings, Path(scratch)).poll({})
        return definitions.load(folder, ChangeDetector(), Path(scratch), proxies=proxies)


def _read_logs(config: MinionConfig, since: float, report: Data) -> list[Event]:
    beacons, events = _beacons(config), list[Event]()
    report["gaps"] += map(str, (*beacons.unreadable, *beacons.broken.values()))
    for name, each in sorted(beacons.good.items()):
        if isinstance(each.input, FollowLog) and each.input.logs:
            replay = BeaconReplay(each.input, config.id, name)
            logs = RecentLogs(each.input, replay, since)
            try:
                # A line with no time has the time of reading, and it may be of any age.
                timed = (e for e in replay.events(logs.lines()) if since <= e.time < e.received)
                latest = deque((e for e in timed if not is_drill(e.data)), _MAX_EVENTS + 1)
                if len(latest) > _MAX_EVENTS:
                    latest.popleft()
                    logs.gaps.append(f"only its last {_MAX_EVENTS:,} events were judged")
                events += latest
            except SentinelError as error:
                logs.gaps.append(error.message)
            if replay.unparsed * 2 > replay.read:
                logs.gaps.append("most lines are in a format that it does not know")
            report["lines"][name] = replay.read
            report["gaps"] += [f"{name}: {gap}" for gap in logs.gaps]
    return sorted(events, key=lambda event: event.time)


def _environment(config: MinionConfig) -> OfflineEnvironment:
    def includes(target: str, origin: str) -> bool:
        facts: Any = SimpleNamespace(id=origin, grains=config.settings.grains, pillar={}, labels={})
        return compile_target(target, "compound", lambda: config.settings.nodegroups)(facts)

    return OfflineEnvironment(includes)


def _blocks(decisions: Iterable[Decision], logins: dict[str, float]) -> Iterator[Data]:
    """One entry for each address and rule."""
    blocks: dict[tuple[str, str], Data] = {}
    for decision in decisions:
        for action in real_actions([decision]):
            if action.get("function") != "local.firewall.block":
                continue
            address = str(action["args"].get("address") or action["arg"][0])
            event, rule, evidence = decision.event, decision.rule, decision.summary
            doubts = {
                "unconfirmed": evidence and evidence.unconfirmed,
                "familiar": logins.get(address, event.time) < event.time,
                "private": rule.limits.spares_private and is_private(parse_network(address)),
            }
            first = {"address": address, "rule": rule.name, "service": event.tag.split("/")[3]}
            entry = blocks.setdefault((address, rule.name), first | {"times": 0})
            entry |= {"times": entry["times"] + 1, "last": format_time(event.time)}
            entry["asks"] = next((kind for kind, is_so in doubts.items() if is_so), None)
    return iter(sorted(blocks.values(), key=lambda each: each["last"], reverse=True))


def _without_protected(config: MinionConfig, blocks: list[Data]) -> list[Data]:
    services = MinionServices(config)
    with closing(services.store):
        refused = services.protection.refusals({each["address"] for each in blocks})
    return [each for each in blocks if each["address"] not in refused]


def look_back(command: Command) -> int:
    command.option("--since", type=duration, default=86400, help="how far back; by default 1d")
    args, config = command.parse(), load_minion(command.folder)
    since = time.time() - args.since
    report: Data = {"since": format_time(since), "lines": {}, "gaps": [], "blocks": []}
    if events := _read_logs(config, since, report):
        logins: dict[str, float] = {}
        for event in (each for each in events if each.tag.endswith(ACCEPTED)):
            logins.setdefault(str(event.data.get("source")), event.time)
        with Replay(_rules(command.folder), _environment(config), 8) as replay:
            report["blocks"] = _without_protected(config, list(_blocks(replay.run(events), logins)))
    rows = [
        each | {"last": each["last"][:19], "asks": each["asks"] and f"yes: {each['asks']}"}
        for each in report["blocks"]
    ]
    command.show(
        normalise(report), table(rows, "address service rule times last asks") if rows else ()
    )
    for gap in report["gaps"]:
        tell(f"note: {gap}")
    read = ", ".join(f"{count:,} of {name}" for name, count in report["lines"].items()) or "none"
    addresses = len({each["address"] for each in report["blocks"]})
    period = format_duration(args.since)
    tell(f"{addresses:,} address(es) would have been blocked in the last {period}.")
    tell(f"Lines read: {read}.")
    return 0
