"""`compliance report`, `waive`, `waivers` and `unwaive`."""

import sys

from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.options import Invocation, duration
from sentinel.cli.output import print_json, print_lines, print_table, tell
from sentinel.core.config.loader import load_master
from sentinel.model.errors import NoAnswer
from sentinel.model.values import Data


def _ask(invocation: Invocation, operation: str, **arguments: object) -> list[Data]:
    return list(ask_or_perform(load_master(invocation.folder), operation, **arguments))


def _section(title: str, rows: list[Data], *columns: str) -> None:
    if rows:
        print_lines([title] if columns[-1] != "detail" else ["", title])
        times = {"checked", "since", "time", "expires"}.intersection(columns)
        print_table(
            [row | {c: row[c] and f"{row[c][:19]}Z" for c in times} for row in rows], columns
        )


def _show(hosts: list[Data], *, everything: bool) -> None:
    def rows(key: str) -> list[Data]:
        every = (each | {"minion": host["minion"]} for host in hosts for each in host[key])
        return [each for each in every if everything or each["status"] not in ("pass", "skipped")]

    summary = [host | host["counts"] for host in hosts]
    _section("Hosts", summary, "minion", "checked", *hosts[0]["counts"])
    _section("Controls", rows("controls"), "minion", "control", "status", "since", "detail")
    _section("Changes", rows("history"), "minion", "time", "control", "status", "detail")


def report(invocation: Invocation) -> int:
    parser = invocation.parser()
    option = parser.add_argument
    option("minions", nargs="?", default="*", metavar="TARGET", help="compound; by default all")
    option("--control", default="*", metavar="GLOB", help="only these controls")
    option("--since", type=duration, default=30 * 86400, help="how much history; by default 30d")
    option(
        "--format", choices=("text", "html", "csv", "json"), default="text", help="of the report"
    )
    option("--all", action="store_true", help="in text, also what passes or is skipped")
    args = invocation.parse(parser)
    scope = {"minions": args.minions, "control": args.control, "since": args.since}
    hosts = _ask(invocation, "compliance.report", **scope)
    if invocation.wants_json or args.format == "json":
        print_json(hosts)
    elif args.format == "text":
        _show(hosts, everything=args.all)
    else:
        from sentinel.control.compliance.export import as_csv, as_html

        used = {each["waiver"] for host in hosts for each in host["controls"]}
        waivers = [each for each in _ask(invocation, "waiver.list") if each["id"] in used]
        text = as_csv(hosts) if args.format == "csv" else as_html(hosts, waivers)
        sys.stdout.buffer.write(text.encode())
    if not any(host["controls"] for host in hosts):
        tell("There are no such results. `sentinel exec '*' compliance.audit` makes some.")
        return NoAnswer.status
    return 0


def _show_waivers(invocation: Invocation, waivers: list[Data]) -> int:
    if invocation.wants_json:
        print_json(waivers if invocation.name.endswith("waivers") else waivers[0])
    elif waivers:
        rows = [each | {"minions": len(each["minions"])} for each in waivers]
        print_table(rows, ("id", "control", "target", "minions", "expires", "user", "reason"))
    else:
        tell("There is no waiver.")
    return 0


def waive(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("control", help="its id, as in `compliance report`")
    parser.add_argument("duration", type=duration, help="such as 30d; at most 366d")
    parser.add_argument("--minions", required=True, metavar="TARGET", help="a compound target")
    parser.add_argument("--reason", required=True, help="for the record")
    asked = vars(invocation.parse(parser))
    return _show_waivers(invocation, _ask(invocation, "waiver.add", **asked))


def list_waivers(invocation: Invocation) -> int:
    invocation.parse()
    return _show_waivers(invocation, _ask(invocation, "waiver.list"))


def unwaive(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("id", help="from `compliance waivers`")
    parser.add_argument("--reason", default="", help="for the record")
    asked = vars(invocation.parse(parser))
    return _show_waivers(invocation, _ask(invocation, "waiver.end", **asked))
