"""`beacon replay`."""

import codecs
import contextlib
import os
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from sentinel.beacons import definitions
from sentinel.beacons.declarations import beacon_names
from sentinel.beacons.replay import Replay
from sentinel.beacons.tail import unrotated
from sentinel.cli.command import Command
from sentinel.cli.files import open_input
from sentinel.cli.output import print_json, tell, text_if
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.loader import load_minion, protected_by
from sentinel.model.errors import Invalid, Place, brief, suggest
from sentinel.model.values import printable
from sentinel.plugin.beacons import BeaconInput, FollowLog


def _find_beacon(command: Command, name: str) -> BeaconInput:
    """A beacon that follows a log, and needs no options, can replay one without being set up."""
    proxies = list(protected_by(command.folder, "master", "trusted_proxies"))
    state = load_minion(command.folder).paths.state
    beacons = definitions.load(
        command.folder, ChangeDetector(), state, also=[name], proxies=proxies
    )
    found = beacons.good.get(name)
    if found and (found.at != definitions.NOT_SET_UP or isinstance(found.input, FollowLog)):
        for error in beacons.unreadable if found.at == definitions.NOT_SET_UP else ():
            raise error
        return found.input
    broken = beacons.broken.get(name)
    for error in (
        *([broken] if broken and broken.at != definitions.NOT_SET_UP else []),
        *beacons.unreadable,
    ):
        raise error
    hint = suggest(name, {*beacons.good, *beacons.parsers, *beacon_names()} - {name, "web"})
    raise Invalid(f"no beacon called {brief(name)} is set up in {command.folder}", hint=hint)


@contextlib.contextmanager
def _open_log(name: str) -> Iterator[IO[bytes]]:
    with open_input(name) as log:
        if not log.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            yield log
            return
        # As PowerShell saves a log that was fetched with `ssh host cat LOG > FILE`.
        yield codecs.EncodedFile(log, "utf-8", "utf-16", "replace")


def _report(run: Replay, file: str, *, is_parsed: bool) -> int:
    counts = f"{run.read} lines read, {run.matched} {'understood' if is_parsed else 'matched'}"
    counts += text_if(run.unparsed, f", {run.unparsed} in an unknown format")
    tell(counts + text_if(run.overlong, f", {run.overlong} skipped as too long"))
    if run.timed_out:
        tell(f"{run.timed_out} line(s) could not be checked; the first is {run.first_timeout}")
    if run.first_unparsed:
        number, text = run.first_unparsed
        tell(f"{Place(file, number)}: the format of this line is unknown: {printable(text[:300])}")
    if is_blind := run.unparsed * 2 > run.read:
        tell("  hint: name the right beacon, or give it the format; see docs/detect/parsers.md")
    elif problem := run.problem():
        tell(f"note: {problem}")
    elif is_parsed and run.read and not (run.matched or run.unparsed):
        tell("note: no line is of this beacon's program, or of a kind that it reads")
    return 1 if run.timed_out or is_blind else 0


def replay(command: Command) -> int:
    command.option(
        "name", help="ssh_auth, sudo, a server such as nginx, or a beacon that is set up"
    )
    command.option("file", help="a log, plain or .gz; - for standard input")
    command.flag("--parsed", help="print the fields of every line that is understood")
    args = command.parse()
    run = Replay(_find_beacon(command, args.name), load_minion(command.folder).id, args.name)
    with _open_log(args.file) as log:
        lines = run.lines(log, unrotated(os.path.realpath(args.file)))
        views: Iterator[Any]
        views = run.parsed(lines) if args.parsed else (each.view() for each in run.events(lines))
        while batch := list(islice(views, 500)):
            print_json(*batch)
    return _report(run, args.file, is_parsed=args.parsed)
