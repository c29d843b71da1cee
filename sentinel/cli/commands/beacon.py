"""`beacon replay`."""

from itertools import islice

from sentinel.beacons import definitions, from_pillar
from sentinel.beacons.replay import Replay
from sentinel.cli.command import Command
from sentinel.cli.files import open_input
from sentinel.cli.output import print_json, tell
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.loader import load_minion
from sentinel.model.errors import Invalid, Place, brief, suggest
from sentinel.plugin.beacons import BeaconInput, FollowLog
from sentinel.plugin.registry import module_names


def _with_default_settings(name: str) -> FollowLog | None:
    """A beacon that follows a log, and needs no options, can replay one without being set up."""
    try:
        definition = definitions.define_or_refuse(name, {}, Place(name))
    except Invalid:
        return None
    return definition.input if definition and isinstance(definition.input, FollowLog) else None


def _find_beacon(command: Command, name: str) -> BeaconInput:
    pillar = from_pillar.file_in(load_minion(command.folder).paths.state)
    beacons = definitions.load(command.folder, ChangeDetector(), pillar)
    if name in beacons.good:
        return beacons.good[name].input
    for error in (*filter(None, [beacons.broken.get(name)]), *beacons.unreadable):
        raise error
    if default := _with_default_settings(name):
        return default
    hint = suggest(name, {*beacons.good, *filter(_with_default_settings, module_names("beacons"))})
    raise Invalid(f"no beacon called {brief(name)} is set up in {command.folder}", hint=hint)


def replay(command: Command) -> int:
    command.option("name", help="ssh_auth, sudo, or a beacon in the configuration")
    command.option("file", help="a log, plain or .gz; - for standard input")
    args = command.parse()
    run = Replay(_find_beacon(command, args.name), load_minion(command.folder).id, args.name)
    with open_input(args.file) as log:
        events = run.events(log)
        while batch := [event.view() for event in islice(events, 500)]:
            print_json(*batch)
    skipped = f", {run.overlong} skipped as too long" if run.overlong else ""
    tell(f"{run.read} lines read, {run.matched} matched{skipped}")
    if run.timed_out:
        tell(f"{run.timed_out} line(s) could not be checked; the first is {run.first_timeout}")
    return 1 if run.timed_out else 0
