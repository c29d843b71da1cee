"""`pause`, `resume`, `silence` and `approval`."""

import argparse
from collections.abc import Iterator

from sentinel.cli.command import Command, duration
from sentinel.cli.master_access import ask_or_perform, find_master
from sentinel.cli.output import first_names, table, tell, text_if
from sentinel.cli.progress import without_progress
from sentinel.model.errors import Invalid, NoAnswer
from sentinel.model.units import parse_instant
from sentinel.model.values import Data


def _ask(command: Command, operation: str, **arguments: object) -> list[Data]:
    """Ask the master, even if it is stopped (to start it paused) or its settings are broken."""
    return list(ask_or_perform(find_master(command.folder), operation, **arguments))


def _pause_or_resume(command: Command, operation: str) -> Data:
    command.option("--rule", metavar="NAME", help="only this rule")
    command.option("--reason", default="", help="for the record")
    (reply,) = _ask(command, operation, **vars(command.parse()))
    return reply


def _show_change(command: Command, reply: Data, verb: str, note: str) -> int:
    subject = f"Rule {reply['rule']}" if reply["rule"] else "Automatic response"
    command.show(reply, [f"{subject} is {verb}.{note}"])
    if away := reply["not_reached"]:
        tell(f"Not reached, and told when they return: {', '.join(away)}")
    return NoAnswer.status if away else 0


def pause(command: Command) -> int:
    reply = _pause_or_resume(command, "rules.pause")
    note = text_if(reply["held"], f" {reply['held']} queued action(s) now wait for approval.")
    if regions := reply["regions"]:
        note += f" Regions go on with their own rules; pause each there: {', '.join(regions)}."
    return _show_change(command, reply, "paused", note)


def resume(command: Command) -> int:
    reply = _pause_or_resume(command, "rules.resume")
    note = text_if(
        reply["approvals"], f" {reply['approvals']} approval(s) from the pause still wait."
    )
    if names := reply["still_paused"]:
        note += f" Still paused, until each is resumed with --rule: {', '.join(names)}."
    return _show_change(command, reply, "resumed", note)


def _instant(text: str) -> float:
    try:
        return parse_instant(text)
    except Invalid as error:
        raise argparse.ArgumentTypeError(error.hint) from None


def _show_silences(command: Command, silences: list[Data]) -> int:
    return command.show(
        silences if command.name.endswith("list") else silences[0],
        table(silences, "id rules minions starts ends user reason"),
        "There is no silence.",
    )


def add_silence(command: Command) -> int:
    command.option("duration", type=duration, help="such as 2h")
    command.option("--reason", required=True, help="for the record")
    command.option("--rule", dest="rules", default="*", metavar="GLOB", help="by default all")
    command.option("--minions", metavar="TARGET", help="a compound target; by default all")
    command.option(
        "--from",
        dest="starts",
        type=_instant,
        metavar="TIME",
        help="in UTC unless it has a zone; by default now",
    )
    return _show_silences(command, _ask(command, "silence.add", **vars(command.parse())))


def list_silences(command: Command) -> int:
    command.parse()
    return _show_silences(command, _ask(command, "silence.list"))


def end_silence(command: Command) -> int:
    command.option("id", help="from `silence list`")
    return _show_silences(command, _ask(command, "silence.end", id=command.parse().id))


def _describe_storm(id: str, storm: Data) -> Iterator[str]:
    yield f"    A storm of {storm['approvals']:,} approvals, with {storm['actions']:,} actions."
    if "voted" not in storm:
        yield f"    To see them all: sentinel approval list --storm {id}"
    elif left_out := storm["left_out"]:
        yield f"    {left_out:,} were left out: they had ended or had your vote, or a pause came."
    yield "    The newest:"


def _describe(approval: Data) -> Iterator[str]:
    state, votes = approval["state"], approval["votes"]
    if state == "pending":
        state = f"needs {approval['people'] - len(votes)} more until {approval['expires'][:19]}Z"
    yield f"{approval['id']}  {approval['requester']}: {approval['why']}; {state}"
    if storm := approval["storm"]:
        yield from _describe_storm(approval["id"], storm)
    for action in approval["actions"]:
        minions = [each for each in action["minions"] if each[0] != "_"]
        words = [*map(str, action["arg"]), *(f"{k}={v!r}" for k, v in action["args"].items())]
        where = text_if(minions, f" on {first_names(minions, 5)}")
        yield f"    {action['function']}{where}: {' '.join(words)[:300]}"
    for vote in votes:
        yield f"    {'granted' if vote['grants'] else 'denied'} by {vote['user']}: {vote['reason']}"


def _show_approvals(command: Command, approvals: list[Data]) -> int:
    return command.show(
        approvals,
        [line for approval in approvals for line in _describe(approval)],
        "Nothing waits for approval.",
    )


def list_approvals(command: Command) -> int:
    command.flag("--all", help="also the latest that were decided")
    command.option("--storm", metavar="ID", help="each approval in this storm")
    args = command.parse()
    return _show_approvals(command, _ask(command, "approval.list", past=args.all, storm=args.storm))


def decide(command: Command) -> int:
    command.option("ids", nargs="*", metavar="ID", default=[], help="from `approval list`")
    command.option("--rule", metavar="NAME", help="all that wait for this rule")
    command.option("--reason", default="", help="for the record")
    args, grants = command.parse(), command.name.endswith("grant")
    if bool(args.ids) == bool(args.rule):
        raise Invalid("give ids or --rule", hint="`sentinel approval list` shows them")
    options = {"grants": grants, "progress": True, **vars(args)}
    replies = ask_or_perform(find_master(command.folder), "approval.decide", **options)
    return _show_approvals(command, without_progress(replies))
