"""`lease`: the fleet's through the master, or this host's own with no master."""

import argparse
import contextlib
import time
from collections.abc import Iterator

from sentinel.bus.control_socket import MasterDown, ask
from sentinel.cli.call import call_function
from sentinel.cli.options import Invocation, duration
from sentinel.cli.output import print_json, print_lines, print_table, tell
from sentinel.cli.running_master import find_master
from sentinel.core.config.loader import load_minion
from sentinel.core.config.settings import Paths
from sentinel.model.errors import Invalid, NoAnswer, brief, error_for
from sentinel.model.jobs import EXIT_STATUS
from sentinel.model.leases import names_of, names_to_look_up
from sentinel.model.network import parse_network
from sentinel.model.units import format_duration, parse_instant
from sentinel.model.values import Data, printable


def _parser(invocation: Invocation, *, named: bool = True) -> argparse.ArgumentParser:
    parser = invocation.parser()
    if named:
        parser.add_argument(
            "which",
            metavar="ID",
            help="a lease's id, or a subject: an address, a user, a pid, a path",
        )
    parser.add_argument(
        "--local", action="store_true", help="this host's leases, without the master"
    )
    return parser


def _fleet(invocation: Invocation, args: argparse.Namespace) -> list[Data] | None:
    """None if this host's own leases are meant."""
    if args.local:
        return None
    try:
        return list(ask(find_master(invocation.folder).paths, "lease.list"))
    except MasterDown:
        if not load_minion(invocation.folder).paths.state.is_dir():
            raise
    tell("note: no master runs here, so these are this host's own leases")
    return None


def call_here(invocation: Invocation, function: str, *words: str) -> list[Data]:
    result = call_function(load_minion(invocation.folder), function, list(words))
    if status := EXIT_STATUS[result.status]:
        raise error_for(status)(result.value)
    return list(result.value)


def _left(lease: Data) -> str:
    return format_duration(max(0, round(parse_instant(lease["expires"]) - time.time())))


def list_leases(invocation: Invocation) -> int:
    leases = _fleet(invocation, invocation.parse(_parser(invocation, named=False)))
    leases = call_here(invocation, "lease.list") if leases is None else leases
    if invocation.wants_json:
        print_json(leases)
    elif leases:
        rows = [{**lease, "expires": f"in {_left(lease)}"} for lease in leases]
        print_table(rows, ("id", "minion", "kind", "subject", "expires", "rule", "cause"))
    else:
        tell("No lease is in force.")
    return 0


def release(invocation: Invocation) -> int:
    parser = _parser(invocation, named=False)
    option = parser.add_argument
    option("which", nargs="?", metavar="ID", help="a lease's id, or a subject such as an address")
    option("--rule", metavar="NAME", help="all that this rule took")
    option("--all", action="store_true", help="every lease")
    option("--exempt", type=duration, metavar="DURATION", help="keep rules off it for this long")
    args = invocation.parse(parser)
    if sum(map(bool, (args.which, args.rule, args.all))) != 1:
        raise Invalid("give one of an id or subject, --rule and --all")
    options = [f"exempt={args.exempt:f}"] if args.exempt else []
    if args.which:
        return _change(invocation, args, "lease.release", options)
    words, status = options + [f"rule={args.rule}"] * bool(args.rule), 0
    if _fleet(invocation, args) is None:
        ended = call_here(invocation, "lease.release_all", *words)
    else:
        paths = find_master(invocation.folder).paths
        minions = set[str](*ask(paths, "rules.recall", rule=args.rule))
        ended, status = (
            _on_minions(paths, minions, "lease.release_all", words) if minions else ([], 0)
        )
    if not (ended or status):
        raise NoAnswer("no such lease is in force", hint="`sentinel lease list` shows them")
    _show(invocation, ended)
    return status


def extend(invocation: Invocation) -> int:
    parser = _parser(invocation)
    parser.add_argument("duration", type=duration, help="the time to add, such as 1h")
    args = invocation.parse(parser)
    return _change(invocation, args, "lease.extend", [f"duration={args.duration:f}"])


def reap(invocation: Invocation) -> int:
    invocation.parse()
    _show(invocation, call_here(invocation, "lease.reap"))
    return 0


def _change(
    invocation: Invocation, args: argparse.Namespace, function: str, options: list[str]
) -> int:
    words = [f"which={args.which}", *options]
    if (fleet := _fleet(invocation, args)) is None:
        _show(invocation, changed := call_here(invocation, function, *words))
        return _status(args.which, changed)
    names = names_to_look_up(args.which)
    minions = {
        lease["minion"]
        for lease in fleet
        if names & names_of(lease["id"], lease["kind"], lease["subject"])
    }
    if not minions:
        raise NoAnswer(
            f"no lease in force has the id or subject {brief(args.which)}",
            hint=_wider_block(args.which, fleet) or "`sentinel lease list` shows them",
        )
    changed, status = _on_minions(find_master(invocation.folder).paths, minions, function, words)
    _show(invocation, changed)
    return max(status, _status(args.which, changed))


def _wider_block(which: str, leases: list[Data]) -> str | None:
    with contextlib.suppress(Invalid):
        asked = parse_network(which)
        for each in leases:
            if each["kind"] == "firewall" and parse_network(each["subject"]).overlaps(asked):
                return f"it is part of {each['subject']}, which {each['minion']} blocks; name that"
    return None


def _status(which: str, leases: list[Data]) -> int:
    """1 if a subject was to be released, and a lease on something wider still contains it."""
    return int(any(each.get("still_contained_by") and each["id"] != which for each in leases))


def _on_minions(
    paths: Paths, minions: set[str], function: str, words: list[str]
) -> tuple[list[Data], int]:
    target = {"target": ",".join(sorted(minions)), "target_type": "list", "queue": True}
    _, *replies = ask(paths, "job.run", client="local", function=function, words=words, **target)
    changed, worst = [], 0
    for reply in replies:
        worst = max(worst, EXIT_STATUS[reply["status"]])
        if reply["status"] == "ok":
            changed += reply["return"]
        else:
            tell(f"sentinel: {reply['minion']}: {printable(str(reply['return']))}")
    return changed, worst


def _outcome(lease: Data) -> Iterator[str]:
    what = f"{lease['subject']} on {lease['minion']}"
    if not (others := lease.get("still_contained_by")):
        state = f"is {lease['ended']}" if lease["ended"] else f"ends in {_left(lease)}"
        yield f"{lease['id']}: {what} {state}"
        return
    yield f"{lease['id']}: this lease has ended, but {what} is still contained by:"
    for each in others:
        asker = f"rule {each['rule']}" if each["rule"] else "a person"
        yield f"  {each['id']}: {each['subject']}, from {asker}, which ends in {_left(each)}"
    yield f"  to end that too: sentinel lease release {others[0]['id']}"


def _show(invocation: Invocation, leases: list[Data]) -> None:
    if invocation.wants_json:
        print_json(leases)
    else:
        print_lines([line for lease in leases for line in _outcome(lease)])
