"""`forwarder list`, `test`, `replay` and `dead-letters`."""

from contextlib import closing

from sentinel.cli.command import Command
from sentinel.cli.output import table
from sentinel.core.config.loader import load_master
from sentinel.model.values import normalise


def list_forwarders(command: Command) -> int:
    command.parse()
    columns = "name type state sent lag lag_seconds dead_letters last_error"
    rows = command.ask("forwarder.list")
    return command.show(rows, table(rows, columns), "No forwarder is set up.")


def test(command: Command) -> int:
    """Send from this process with the saved settings, to try them before a restart."""
    from sentinel.master.delivery.destinations import destinations
    from sentinel.master.forwarders.encoder import EventEncoder
    from sentinel.model.events import master_event
    from sentinel.plugin.delivery import Undelivered

    command.option("name", nargs="?", help="by default, every forwarder")
    name, rows = command.parse().name, []
    configured = destinations(load_master(command.folder))
    for forwarder in configured.chosen(name):
        event = master_event(
            f"sentinel/forwarder/{forwarder.name}/test", {"forwarder": forwarder.name}
        )
        redactor = configured.redactor([])
        with closing(forwarder.open(forwarder.settings)) as sink:
            try:
                (attempt,) = sink.send([EventEncoder(forwarder, sink, redactor).pack(event)])
            except Undelivered as error:
                attempt = error.attempt
        detail = redactor.value(normalise(attempt.detail))
        outcome = {"ok": attempt.verdict == "done", "verdict": attempt.verdict, "detail": detail}
        rows.append({"name": forwarder.name, **outcome, "event": event.id})
    command.show(rows, table(rows, "name verdict event detail"))
    return 0 if all(row["ok"] for row in rows) else 1


def replay(command: Command) -> int:
    command.option("name", nargs="?", help="by default, every forwarder")
    command.option(
        "--since", required=True, metavar="start|ID|TIME|DURATION", help="how far back to go"
    )
    rows = command.ask("forwarder.replay", **vars(command.parse()))
    return command.show(rows, table(rows, "name lag"))


def dead_letters(command: Command) -> int:
    command.option("name", nargs="?", help="by default, every forwarder")
    command.option("--limit", type=int, default=100, help="for each forwarder, newest first")
    how = command.parser.add_mutually_exclusive_group()
    how.add_argument(
        "--retry", dest="how", action="store_const", const="retry", help="send them again"
    )
    how.add_argument("--clear", dest="how", action="store_const", const="clear", help="delete them")
    if (args := command.parse()).how:
        rows = command.ask_with_progress("forwarder.settle", name=args.name, how=args.how)
        return command.show(rows, table(rows, f"name {args.how}"))
    letters = command.ask("forwarder.dead_letters", name=args.name, limit=args.limit)
    rows = [{**each, "id": each["event"]["id"], "tag": each["event"]["tag"]} for each in letters]
    lines = table(rows, "forwarder time id tag reason")
    return command.show(rows, lines, "There is no dead letter.")
