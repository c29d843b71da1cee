"""`rule replay`."""

import argparse
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from sentinel.cli.command import Command
from sentinel.cli.commands.event import clock_time
from sentinel.cli.files import json_lines, open_input
from sentinel.cli.master_access import ask_or_perform, exceptions_in_force
from sentinel.cli.output import first_names, print_json, print_lines, tell, text_if
from sentinel.control.guards.rule_adjustments import Adjustments
from sentinel.core.config.loader import load_master
from sentinel.core.config.setting_kinds import SQLITE
from sentinel.core.config.settings import MasterConfig
from sentinel.core.config.yamlfile import files_in
from sentinel.core.store.schema import store_file
from sentinel.core.targeting.matching import compile_target
from sentinel.master.addresses.directory import WaitingDirectory
from sentinel.model.errors import Invalid, NoAnswer, Place, brief, suggest
from sentinel.model.events import Event, parse_data, parse_tag
from sentinel.model.kinds import coerce
from sentinel.model.names import new_id
from sentinel.model.rule_adjustments import RuleException
from sentinel.model.units import parse_instant
from sentinel.model.values import Data, printable, to_json
from sentinel.reactor.comparison import Comparison, subject_of
from sentinel.reactor.loader import RuleLoader
from sentinel.reactor.replay import OfflineEnvironment, Replay, real_actions
from sentinel.reactor.rule_tests import origin_of
from sentinel.reactor.rules import RuleSet

_PAGE = 2000
_SUBJECTS_SHOWN = 10


def _parse(command: Command) -> argparse.Namespace:
    command.option(
        "file", nargs="?", help="events as JSON lines, plain or .gz; - for standard input"
    )
    command.option(
        "--since", metavar="WHEN", help="the master's log instead: a duration, an id or start"
    )
    command.option("--rule", action="append", default=[], metavar="NAME", help="only this rule")
    command.option(
        "--rules",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="draft files, or a folder of them",
    )
    command.flag("--compare", help="show only how the drafts differ from the live rules")
    command.flag("--dns", help="look up names and crawlers in DNS, as the master would")
    args = command.parse()
    if bool(args.file) == bool(args.since):
        raise Invalid(
            "give a file of events, or --since", hint="`beacon replay` makes events from a log"
        )
    if args.compare and not args.rules:
        raise Invalid("there is nothing to compare", hint="name the drafts with --rules PATH")
    return args


def _load(config: MasterConfig, drafts: list[Path], only: list[str]) -> RuleSet:
    for path in drafts:
        if not path.exists():
            raise Invalid("there is no such file or folder", at=Place(str(path)))
    suffixes = (".yaml", ".yml", ".conf")
    files = [f for path in drafts for f in (files_in(path, *suffixes) if path.is_dir() else [path])]
    rules, errors = RuleLoader(config, files=[path.absolute() for path in files]).load()
    for error in errors:
        raise error
    return RuleSet(rule for rule in rules.rules if not only or rule.name in only)


def _parse_event(view: Any, before: float) -> Event:
    """Parse an event. Only `tag` is required; its time defaults to `before`."""
    if not isinstance(view, dict) or "tag" not in view:
        raise Invalid("expected an object with `tag` and `data`")
    tag, data = parse_tag(view["tag"]), parse_data(view.get("data") or {})
    instant = before if view.get("time") is None else parse_instant(view["time"])
    received = parse_instant(view["received"]) if view.get("received") else instant
    origin = coerce(view.get("origin") or origin_of(tag), str)
    cause, depth = coerce(view.get("cause"), str | None), coerce(view.get("depth") or 0, int)
    return Event(
        str(view.get("id") or new_id()), tag, instant, origin, data, received, cause, depth
    )


def _from_file(name: str, errors: list[Invalid]) -> Iterator[Event]:
    before = time.time()

    def parse(view: Any) -> Event:
        return _parse_event(view, before)

    with open_input(name) as file:
        for batch in json_lines(file, name, parse, errors):
            for event in batch:
                before = event.time
                yield event


def _from_log(config: MasterConfig, since: str) -> Iterator[Event]:
    for page in ask_or_perform(config, "event.listen", since=since, follow=False):
        yield from (_parse_event(view, 0) for view in page["events"])


def _environment(config: MasterConfig, *, uses_dns: bool) -> OfflineEnvironment:
    """Resolve `minions` targets by what the master knows, or with no master's data by ids alone."""
    has_fleet = config.settings.store != SQLITE or store_file(config.paths).exists()

    @cache
    def members(target: str) -> set[str]:
        try:
            return set(
                *ask_or_perform(config, "job.preview", target=target, target_type="compound")
            )
        except NoAnswer:
            return set()

    def includes(target: str, origin: str) -> bool:
        if has_fleet:
            return origin in members(target)
        bare: Any = SimpleNamespace(id=origin, grains={}, pillar={}, labels={})
        return compile_target(target, "compound", lambda: config.settings.nodegroups)(bare)

    addresses = WaitingDirectory(config, is_daemon=False, uses_dns=uses_dns)
    exceptions = Adjustments(map(RuleException.from_view, exceptions_in_force(config))).exceptions
    return OfflineEnvironment(includes, addresses, exceptions)


class _Summary:
    def __init__(self) -> None:
        self.events = 0
        self._actions: Counter[tuple[str, ...]] = Counter()
        self._subjects: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)

    def add(self, line: Data) -> None:
        key = (line.get("change", ""), line["rule"], line.get("function", "refused"))
        self._actions[key] += 1
        if subject := subject_of(line):
            self._subjects[key][subject] += 1

    def lines(self) -> Iterator[str]:
        yield f"{self.events} event(s), {self._actions.total()} action(s)"
        for key, count in sorted(self._actions.items()):
            subjects = self._subjects[key]
            top = ", ".join(subject for subject, _ in subjects.most_common(_SUBJECTS_SHOWN))
            against = text_if(subjects, f", against {len(subjects)}: {top}")
            yield f"  {count} {' '.join(key).strip()}{against}"


def _print(command: Command, lines: list[Data]) -> None:
    if command.wants_json or not (command.common.out or sys.stdout.isatty()):
        print_json(*lines)
        return
    for line in lines:
        when, who = f"{line['time'][:10]} {clock_time(line['time'])}", f"{line['rule']}:"
        arguments = to_json([*line["arg"], line["args"]])[:300]
        words = (when, line.get("change"), who, line["function"], line["target"], arguments)
        print_lines([" ".join(map(str, filter(None, words)))])


def replay(command: Command) -> int:
    args, config, errors = _parse(command), load_master(command.folder), list[Invalid]()
    sets = [
        _load(config, drafts, args.rule)
        for drafts in ([args.rules, []] if args.compare else [args.rules])
    ]
    for name in set(args.rule) - {name for each in sets for name in each.by_name}:
        raise Invalid(
            f"there is no rule {brief(name)}",
            hint=suggest(name, _load(config, args.rules, []).by_name),
        )
    environment, summary = _environment(config, uses_dns=args.dns), _Summary()
    for rule in (rule for each in sets for rule in each.rules if rule.minions):
        # Resolve targets now: with no master running, reading the log locks the store.
        environment.includes(str(rule.minions), "")
    comparison = Comparison()
    events = _from_log(config, args.since) if args.since else _from_file(args.file, errors)
    with ExitStack() as stack:
        depth = config.settings.reactor_max_depth
        runs = [
            stack.enter_context(Replay(each, environment, depth, dns=args.dns)) for each in sets
        ]
        while True:
            page = list(islice(events, _PAGE))
            until = time.time() if args.since and not page else None
            found = [real_actions(run.run(page, until)) for run in runs]
            lines = comparison.changes(*found) if args.compare else found[0]
            summary.events += len(page)
            for line in lines:
                summary.add(line)
                if "refused" in line:
                    tell(printable(f"rule {line['rule']}: refused: {line['refused']}"))
            _print(command, [line for line in lines if "refused" not in line])
            if not page:
                break
    tell("\n".join(map(printable, summary.lines())))
    for what, subjects in (("Newly hit", comparison.newly_hit()), ("Spared", comparison.spared())):
        if args.compare:
            tell(printable(f"{what}: {first_names(subjects, _SUBJECTS_SHOWN) or 'nobody'}"))
    return Invalid.status if errors else 0
