"""`forwarder list`, `test`, `replay` and `dead-letters`."""

import argparse
from contextlib import closing

from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.options import Invocation
from sentinel.cli.output import print_json, print_table, tell
from sentinel.core.config.loader import load_master
from sentinel.model.values import Data, normalise


def _parser(invocation: Invocation) -> argparse.ArgumentParser:
    parser = invocation.parser()
    parser.add_argument("name", nargs="?", help="by default, every forwarder")
    return parser


def _ask(invocation: Invocation, operation: str, **arguments: object) -> list[Data]:
    return list(ask_or_perform(load_master(invocation.folder), operation, **arguments))


def _show(invocation: Invocation, rows: list[Data], columns: str, nothing: str = "") -> None:
    if invocation.wants_json:
        print_json(rows)
    elif rows:
        print_table(rows, columns.split())
    else:
        tell(nothing)


def list_forwarders(invocation: Invocation) -> int:
    invocation.parse()
    columns = "name type state sent lag lag_seconds dead_letters last_error"
    _show(invocation, _ask(invocation, "forwarder.list"), columns, "No forwarder is set up.")
    return 0


def test(invocation: Invocation) -> int:
    """From this process and the files as they are, so settings can be tried before a restart."""
    from sentinel.master.delivery.destinations import destinations
    from sentinel.master.forwarders.encoder import EventEncoder
    from sentinel.model.events import master_event
    from sentinel.plugin.delivery import Undelivered

    name, rows = invocation.parse(_parser(invocation)).name, []
    found = destinations(load_master(invocation.folder))
    for forwarder in found.chosen(name):
        event = master_event(
            f"sentinel/forwarder/{forwarder.name}/test", {"forwarder": forwarder.name}
        )
        redactor = found.redactor([])
        with closing(forwarder.open(forwarder.settings)) as sink:
            try:
                (attempt,) = sink.send([EventEncoder(forwarder, sink, redactor).pack(event)])
            except Undelivered as error:
                attempt = error.attempt
        detail = redactor.value(normalise(attempt.detail))
        rows.append(
            {
                "name": forwarder.name,
                "ok": attempt.verdict == "done",
                "verdict": attempt.verdict,
                "detail": detail,
                "event": event.id,
            }
        )
    _show(invocation, rows, "name verdict event detail")
    return 0 if all(row["ok"] for row in rows) else 1


def replay(invocation: Invocation) -> int:
    parser = _parser(invocation)
    parser.add_argument(
        "--since", required=True, metavar="start|ID|TIME|DURATION", help="how far back to go"
    )
    _show(
        invocation,
        _ask(invocation, "forwarder.replay", **vars(invocation.parse(parser))),
        "name lag",
    )
    return 0


def dead_letters(invocation: Invocation) -> int:
    parser = _parser(invocation)
    parser.add_argument("--limit", type=int, default=100, help="for each forwarder, newest first")
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--retry", dest="how", action="store_const", const="retry", help="send them again"
    )
    how.add_argument("--clear", dest="how", action="store_const", const="clear", help="delete them")
    if (args := invocation.parse(parser)).how:
        rows = _ask(invocation, "forwarder.settle", name=args.name, how=args.how)
        _show(invocation, rows, f"name {args.how}")
        return 0
    letters = _ask(invocation, "forwarder.dead_letters", name=args.name, limit=args.limit)
    rows = [{**each, "id": each["event"]["id"], "tag": each["event"]["tag"]} for each in letters]
    _show(invocation, rows, "forwarder time id tag reason", "There is no dead letter.")
    return 0
