"""`pause`, `resume`, `silence` and `approval`."""

import argparse
from collections.abc import Iterator

from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.options import Invocation, duration
from sentinel.cli.output import print_json, print_lines, print_table, tell
from sentinel.cli.running_master import find_master
from sentinel.model.errors import Invalid, NoAnswer
from sentinel.model.units import parse_instant
from sentinel.model.values import Data


def _ask(invocation: Invocation, operation: str, **arguments: object) -> list[Data]:
    """These work with the master stopped too, so that it can be started paused."""
    return list(ask_or_perform(find_master(invocation.folder), operation, **arguments))


def _switch(invocation: Invocation, operation: str) -> Data:
    parser = invocation.parser()
    parser.add_argument("--rule", metavar="NAME", help="only this rule")
    parser.add_argument("--reason", default="", help="for the record")
    (reply,) = _ask(invocation, operation, **vars(invocation.parse(parser)))
    return reply


def _finish(invocation: Invocation, reply: Data, verb: str, note: str) -> int:
    if invocation.wants_json:
        print_json(reply)
    else:
        subject = f"Rule {reply['rule']}" if reply["rule"] else "Automatic response"
        print_lines([f"{subject} is {verb}.{note}"])
    if away := reply["not_reached"]:
        tell(f"Not reached, and told when they return: {', '.join(away)}")
    return NoAnswer.status if away else 0


def pause(invocation: Invocation) -> int:
    reply = _switch(invocation, "rules.pause")
    note = f" {reply['held']} queued action(s) now wait for approval." * bool(reply["held"])
    if regions := reply["regions"]:
        note += f" Regions go on with their own rules; pause each there: {', '.join(regions)}."
    return _finish(invocation, reply, "paused", note)


def resume(invocation: Invocation) -> int:
    reply = _switch(invocation, "rules.resume")
    note = f" {reply['approvals']} approval(s) from the pause still wait." * bool(
        reply["approvals"]
    )
    if names := reply["still_paused"]:
        note += f" Still paused, until each is resumed with --rule: {', '.join(names)}."
    return _finish(invocation, reply, "resumed", note)


def _instant(text: str) -> float:
    try:
        return parse_instant(text)
    except Invalid as error:
        raise argparse.ArgumentTypeError(error.hint) from None


def _show_silences(invocation: Invocation, silences: list[Data]) -> int:
    if invocation.wants_json:
        print_json(silences if invocation.name.endswith("list") else silences[0])
    elif silences:
        print_table(silences, ("id", "rules", "minions", "starts", "ends", "user", "reason"))
    else:
        tell("There is no silence.")
    return 0


def add_silence(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("duration", type=duration, help="such as 2h")
    parser.add_argument("--reason", required=True, help="for the record")
    parser.add_argument("--rule", dest="rules", default="*", metavar="GLOB", help="by default all")
    parser.add_argument("--minions", metavar="TARGET", help="a compound target; by default all")
    parser.add_argument(
        "--from",
        dest="starts",
        type=_instant,
        metavar="TIME",
        help="in UTC unless it has a zone; by default now",
    )
    return _show_silences(
        invocation, _ask(invocation, "silence.add", **vars(invocation.parse(parser)))
    )


def list_silences(invocation: Invocation) -> int:
    invocation.parse()
    return _show_silences(invocation, _ask(invocation, "silence.list"))


def end_silence(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("id", help="from `silence list`")
    return _show_silences(
        invocation, _ask(invocation, "silence.end", id=invocation.parse(parser).id)
    )


def _describe(approval: Data) -> Iterator[str]:
    state, votes = approval["state"], approval["votes"]
    if state == "pending":
        state = f"needs {approval['people'] - len(votes)} more until {approval['expires'][:19]}Z"
    yield f"{approval['id']}  {approval['requester']}: {approval['why']}; {state}"
    for action in approval["actions"]:
        minions = [each for each in action["minions"] if each[0] != "_"]
        words = [*map(str, action["arg"]), *(f"{k}={v!r}" for k, v in action["args"].items())]
        where = f" on {', '.join(minions[:5])}" * bool(minions)
        where += f" and {len(minions) - 5} more" * (len(minions) > 5)
        yield f"    {action['function']}{where}: {' '.join(words)[:300]}"
    for vote in votes:
        yield f"    {'granted' if vote['grants'] else 'denied'} by {vote['user']}: {vote['reason']}"


def _show_approvals(invocation: Invocation, approvals: list[Data]) -> int:
    if invocation.wants_json:
        print_json(approvals)
    elif approvals:
        print_lines([line for approval in approvals for line in _describe(approval)])
    else:
        tell("Nothing waits for approval.")
    return 0


def list_approvals(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("--all", action="store_true", help="also the latest that were decided")
    return _show_approvals(
        invocation, _ask(invocation, "approval.list", past=invocation.parse(parser).all)
    )


def decide(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("ids", nargs="*", metavar="ID", default=[], help="from `approval list`")
    parser.add_argument("--rule", metavar="NAME", help="all that wait for this rule")
    parser.add_argument("--reason", default="", help="for the record")
    args, grants = invocation.parse(parser), invocation.name.endswith("grant")
    if bool(args.ids) == bool(args.rule):
        raise Invalid("give ids or --rule", hint="`sentinel approval list` shows them")
    return _show_approvals(
        invocation, _ask(invocation, "approval.decide", grants=grants, **vars(args))
    )
