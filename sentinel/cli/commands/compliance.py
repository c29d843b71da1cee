"""`compliance report`, `waive`, `waivers` and `unwaive`."""

import sys

from sentinel.cli.command import Command, duration
from sentinel.cli.output import print_json, print_lines, table, tell
from sentinel.model.errors import NoAnswer
from sentinel.model.values import Data


def _print_section(title: str, rows: list[Data], columns: str) -> None:
    if rows:
        times = {"checked", "since", "time"}.intersection(columns.split())
        rows = [row | {key: row[key] and f"{row[key][:19]}Z" for key in times} for row in rows]
        print_lines([*title.split("\n"), *table(rows, columns)])


def _show(hosts: list[Data], *, everything: bool) -> None:
    def rows(key: str) -> list[Data]:
        every = (each | {"minion": host["minion"]} for host in hosts for each in host[key])
        return [each for each in every if everything or each["status"] not in ("pass", "skipped")]

    summary = [host | host["counts"] for host in hosts]
    _print_section("Hosts", summary, " ".join(["minion", "checked", *hosts[0]["counts"]]))
    _print_section("\nControls", rows("controls"), "minion control status since detail")
    _print_section("\nChanges", rows("history"), "minion time control status detail")


def report(command: Command) -> int:
    command.option(
        "minions", nargs="?", default="*", metavar="TARGET", help="compound; by default all"
    )
    command.option("--control", default="*", metavar="GLOB", help="only these controls")
    command.option(
        "--since", type=duration, default=30 * 86400, help="how much history; by default 30d"
    )
    command.option(
        "--format", choices=("text", "html", "csv", "json"), default="text", help="of the report"
    )
    command.flag("--all", help="in text, also what passes or is skipped")
    args = command.parse()
    scope = {"minions": args.minions, "control": args.control, "since": args.since}
    hosts = command.ask("compliance.report", **scope)
    if command.wants_json or args.format == "json":
        print_json(hosts)
    elif args.format == "text":
        _show(hosts, everything=args.all)
    else:
        from sentinel.control.compliance.export import as_csv, as_html

        used = {each["waiver"] for host in hosts for each in host["controls"]}
        waivers = [each for each in command.ask("waiver.list") if each["id"] in used]
        text = as_csv(hosts) if args.format == "csv" else as_html(hosts, waivers)
        sys.stdout.buffer.write(text.encode())
    if not any(host["controls"] for host in hosts):
        tell("There are no such results. `sentinel exec '*' compliance.audit` makes some.")
        return NoAnswer.status
    return 0


def _show_waivers(command: Command, waivers: list[Data]) -> int:
    rows = [each | {"minions": len(each["minions"])} for each in waivers]
    return command.show(
        waivers if command.name.endswith("waivers") else waivers[0],
        table(rows, "id control target minions expires user reason"),
        "There is no waiver.",
    )


def waive(command: Command) -> int:
    command.option("control", help="its id, as in `compliance report`")
    command.option("duration", type=duration, help="such as 30d; at most 366d")
    command.option("--minions", required=True, metavar="TARGET", help="a compound target")
    command.option("--reason", required=True, help="for the record")
    arguments = vars(command.parse())
    return _show_waivers(command, command.ask("waiver.add", **arguments))


def list_waivers(command: Command) -> int:
    command.parse()
    return _show_waivers(command, command.ask("waiver.list"))


def unwaive(command: Command) -> int:
    command.option("id", help="from `compliance waivers`")
    command.option("--reason", default="", help="for the record")
    arguments = vars(command.parse())
    return _show_waivers(command, command.ask("waiver.end", **arguments))
