"""`vuln`: what vulnerability scanners found."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import TYPE_CHECKING, get_args

import msgspec

from sentinel.cli.command import Command, duration
from sentinel.cli.files import open_input
from sentinel.cli.output import print_lines, table, tell, text_if
from sentinel.control.findings.finding_store import State
from sentinel.control.findings.values import SEVERITIES
from sentinel.model.errors import Invalid, brief
from sentinel.model.names import new_id, parse_name
from sentinel.model.values import Data

if TYPE_CHECKING:
    from sentinel.control.findings.report import Report

#: Rows are aligned this many at a time, so that a long list is never held whole.
_TABLE_ROWS = 5000


def _row(finding: Data) -> Data:
    cves, title = finding["cves"], finding["title"]
    shown = f"{cves[0]} +{len(cves) - 1}" if len(cves) > 1 else "".join(cves) or None
    title = f"{finding['package']}: {title}" if finding["package"] else title
    row = {**finding, "cves": shown, "title": title[:80]}
    if "state" in finding:
        row["until"] = (finding["accepted_until"] or finding["deadline"] or "-")[:10]
        row["minion"] = finding["minion"] or ("(ambiguous)" if finding["candidates"] else None)
    return row


def _show(command: Command, findings: Iterable[Data], columns: str) -> int:
    count, rest = 0, iter(findings)
    while batch := list(islice(rest, _TABLE_ROWS)):
        if command.wants_json:
            sys.stdout.buffer.write((b"," if count else b"[") + msgspec.json.encode(batch)[1:-1])
        else:
            print_lines(table(map(_row, batch), columns))
        count += len(batch)
    if command.wants_json:
        sys.stdout.buffer.write(b"]\n" if count else b"[]\n")
    return count


def _report_rows(report: "Report") -> Iterator[Data]:
    for host in report.hosts():
        names = {"host": host.label, "address": host.address, "name": host.name}
        for finding in report.findings(host):
            fields = names | msgspec.structs.asdict(finding)
            yield {key: None if value == "" else value for key, value in fields.items()}


def _outcome_lines(outcome: Data) -> Iterator[str]:
    yield (
        "{findings:,} finding(s) on {hosts:,} host(s) from {source}: "
        "{new:,} new, {changed:,} changed, {fixed:,} fixed."
    ).format(**outcome)
    if count := outcome["outdated_hosts"]:
        yield f"{count:,} host(s) were passed over: a later scan of them has been imported."
    if count := outcome["unchecked"]:
        yield (
            f"{count:,} finding(s) that the report lacks stay open: its scan did not log in, "
            "is incomplete, or is older than another."
        )
    for kind in ("unmatched", "ambiguous"):
        for each in outcome[kind]:
            name = f" ({each['name']})" if each["name"] not in (None, each["host"]) else ""
            could = text_if(each["candidates"], f" may be {' or '.join(each['candidates'])}")
            yield f"{kind}: {each['host'] or 'the report names no host'}{name}{could}"
        if more := outcome[f"{kind}_hosts"] - len(outcome[kind]):
            yield f"{kind}: {more:,} more; `sentinel vuln list --state unmatched` shows all"


def _send(command: Command, args: argparse.Namespace, report: "Report") -> None:
    if args.minions is not None and len({host.label for host in report.hosts()}) > 1:
        hint = "give minions the label scanned_as instead"
        raise Invalid("--minions is for a report about one subject, and this has more", hint=hint)
    key, pages = new_id(), 0
    for page in report.pages():
        command.ask("vuln.stage", id=key, number=pages, page=msgspec.to_builtins(page))
        pages += 1
    how = {"source": args.source or report.scanner, "partial": args.partial}
    (outcome,) = command.ask("vuln.import", id=key, pages=pages, minions=args.minions, **how)
    command.show(outcome, _outcome_lines(outcome))
    if (outcome["unmatched"] or outcome["ambiguous"]) and not command.wants_json:
        tell("No rule acts on these. Name their minions with the label scanned_as, or --minions.")


def import_report(command: Command) -> int:
    from sentinel.control.findings.formats import read_report

    command.option(
        "file", metavar="FILE", help="Nessus, Qualys, OpenVAS, Trivy or CVEs; - is standard input"
    )
    command.flag("--dry-run", help="list what it holds, and store nothing")
    command.option(
        "--source", metavar="NAME", help="the series of scans that it is in; by default the scanner"
    )
    command.flag("--partial", help="do not take what it lacks as fixed")
    command.option(
        "--minions", metavar="TARGET", help="a compound target: what the whole report is about"
    )
    command.option(
        "--severity", type=str.lower, choices=SEVERITIES, default="medium", help="for bare CVEs"
    )
    args = command.parse()
    args.source = args.source and parse_name(args.source)
    name = "standard input" if args.file == "-" else args.file
    with ExitStack() as stack:
        with open_input(args.file) as file:
            report = stack.enter_context(read_report(file, name, args.severity))
        if report.incomplete:
            tell(f"{name} marks no finding as fixed: {report.incomplete}.")
        if args.dry_run:
            columns = "host severity port cves title"
            count = _show(command, _report_rows(report), columns)
            tell(f"{count:,} finding(s) from {report.scanner}. Nothing was stored.")
        else:
            _send(command, args, report)
    return 0


def _cve(text: str) -> str:
    if not re.fullmatch(r"CVE-[0-9]{4}-[0-9]{4,12}", cve := text.strip().upper()):
        raise argparse.ArgumentTypeError(f"{brief(text)} is not like CVE-2024-6387")
    return cve


def _add_filters(command: Command) -> None:
    command.option("id", metavar="ID", nargs="?", help="one finding")
    command.option("--cve", type=_cve, help="those with this CVE")
    command.option("--host", "--minion", help="a minion, or a scanned address or name")
    command.option("--source", metavar="NAME", help="those from this series of scans")
    command.option(
        "--severity", type=str.lower, choices=SEVERITIES, default="info", help="this, or worse"
    )


def list_findings(command: Command) -> int:
    _add_filters(command)
    command.option("--state", type=str.lower, choices=get_args(State), help="by default open")
    query = vars(command.parse())
    query["state"] = query["state"] or ("all" if query["id"] else "open")

    def pages() -> Iterator[Data]:
        page: Data = {"next": ""}
        while page["next"] is not None:
            (page,) = command.ask("vuln.list", **query, limit=500, cursor=page["next"])
            yield from page["items"]

    columns = "id severity state until minion host port cves title"
    if not _show(command, pages(), columns) and not command.wants_json:
        tell("There is no such finding. `sentinel vuln import FILE` reads a scanner's report.")
    return 0


def decide(command: Command) -> int:
    verb = command.name.split()[1]
    _add_filters(command)
    command.option("--reason", required=True, help="for the audit trail")
    if verb == "accept":
        command.option("--for", dest="duration", type=duration, required=True, help="like 30d")
    (done,) = command.ask_with_progress(f"vuln.{verb}", **vars(command.parse()))
    past = {"reopen": "open again", "forget": "forgotten"}.get(verb)
    past = past or f"accepted until {done['until'][:19]}Z"
    return command.show(done, [f"{done['findings']:,} finding(s) {past}."])
