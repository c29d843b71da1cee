"""`status`."""

from collections.abc import Iterator

from sentinel.bus.control_socket import ask
from sentinel.cli.command import Command
from sentinel.cli.master_access import find_master
from sentinel.cli.output import first_names, text_if
from sentinel.model.problems import describe
from sentinel.model.units import format_duration
from sentinel.model.values import Data

_NAMED = 8
_PROBLEMS_SHOWN = 20
#: A spool with more records than this is unusual, so its minion is named.
_DEEP_SPOOL = 1000


def _counts(counts: Data) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"


def _links(report: Data) -> Iterator[tuple[str, str]]:
    if link := report["central"]:
        down = f"DOWN since {link['since']} ({link['trouble']})"
        state = f"{link['master']} connected" if link["connected"] else down
        oldest = text_if(link["lag"], f", the oldest by {format_duration(link['lag_seconds'])}")
        yield "Central", f"{state}; {link['lag']:,} event(s) behind{oldest}"
    for each in report["regions"]:
        state = f"connected, {each['lag'] or 0:,} event(s) behind" if each["connected"] else "AWAY"
        yield "Region", f"{each['name']} {state}; {each['minions']:,} minion(s)"


def _name_list(label: str, names: list[str]) -> str:
    return text_if(names, f"; {label} {first_names(names, _NAMED)}")


def _health(problems: list[Data]) -> Iterator[tuple[str, str]]:
    yield "Health", f"UNHEALTHY: {len(problems):,} problem(s)" if problems else "no problems"
    for each in problems[:_PROBLEMS_SHOWN]:
        yield "", describe(each)
    if len(problems) > _PROBLEMS_SHOWN:
        yield "", f"and {len(problems) - _PROBLEMS_SHOWN:,} more; `sentinel doctor` lists all"


def _services(minions: Data) -> Iterator[tuple[str, str]]:
    hosts: dict[tuple[str, str], list[str]] = {}
    for minion, each in minions.items():
        logins = {"sshd": ""} if each["beacons"].get("ssh_auth") else {}
        for service, gap in (logins | each.get("services", {})).items():
            reason = gap or text_if(
                not each["beacons"].get(service, True), "its beacon is unhealthy"
            )
            hosts.setdefault((service, reason), []).append(minion)
    for title, is_watched in (("Watched", True), ("Unwatched", False)):
        rows = [
            f"{service} on {first_names(names, _NAMED)}" + text_if(reason, f": {reason}")
            for (service, reason), names in sorted(hosts.items())
            if is_watched != bool(reason)
        ]
        more = [f"and {len(rows) - _PROBLEMS_SHOWN} more; see --out json"]
        for number, row in enumerate(
            [*rows[:_PROBLEMS_SHOWN], *more[: len(rows) > _PROBLEMS_SHOWN]]
        ):
            yield "" if number else title, row


def _fleet(report: Data) -> Iterator[tuple[str, str]]:
    for each in report["masters"] if report["masters"][1:] else ():
        differs = f"; DIFFERS from the leader in: {', '.join(each['differs'])}"
        role = text_if(each["owner"], ", the leader") + text_if(each["differs"], differs)
        yield "Master", f"{each['name']} ({each['version']}){role}"
    minions = report["minions"]
    away = [name for name, each in minions.items() if not each["connected"]]
    connected = f"{len(minions) - len(away)} of {len(minions)} connected"
    yield "Minions", connected + _name_list("away:", away)
    # Until it is restarted, the master may be of the release before this command.
    for version, names in report.get("other_versions", {}).items():
        listed = first_names(names, _NAMED)
        yield "", f"{len(names)} on {version}, not {report['version']}: {listed}"
    beacons = {f"{m}/{b}": ok for m, each in minions.items() for b, ok in each["beacons"].items()}
    failing = [name for name, ok in beacons.items() if not ok]
    working = f"{len(beacons) - len(failing)} of {len(beacons)} working"
    yield "Beacons", working + _name_list("failing:", failing)
    yield from _services(minions)
    deep = [name for name, each in minions.items() if (each["spool"] or 0) > _DEEP_SPOOL]
    spooled = sum(each["spool"] or 0 for each in minions.values())
    yield "Spools", f"{spooled:,} record(s) wait" + _name_list("most on", deep)


def _rows(report: Data) -> Iterator[tuple[str, str]]:
    if "problems" in report:
        yield from _health(report["problems"])
    yield from _fleet(report)
    paused = [f"{each['rule'] or 'all'} by {each['user']}" for each in report["pauses"]]
    lag = report["reactor_lag"]
    behind = text_if(lag >= 1, f"; {format_duration(lag)} behind")
    yield "Rules", _counts(report["rules"]) + _name_list("PAUSED:", paused) + behind
    for each in report.get("look_backs", ()):
        blocked = f"{each['addresses']:,} address(es) would have been blocked on {each['minion']}"
        latest = text_if(each["latest"], f"; the latest: {', '.join(each['latest'])}")
        yield "Look-back", f"{blocked} in the day before its first start{latest}"
    yield "Leases", _counts(report["leases"])
    waiting = {"approval(s)": report["approvals"], "playbook run(s)": report["runs"]}
    waiting |= {f"{state} job(s)": count for state, count in report["jobs"].items()}
    yield "Waiting", _counts(waiting)
    yield from _links(report)
    for each in report["forwarders"]:
        error = text_if(each["state"] not in ("new", "ok"), f": {each['last_error']}")
        load = f"{each['lag']:,} behind, {each['dead_letters']:,} dead letter(s)"
        yield "Forwarder", f"{each['name']} {each['state']}{error}; {load}"
    for each in report["receivers"]:
        error = text_if(each["last_error"], f"; {each['last_error']}")
        yield "Receiver", f"{each['name']}: {each['queued']} queued{error}"
    recent = report["recent"]
    period = "Last hour" if recent["whole_hour"] else "Lately"
    yield period, f"{sum(recent['events'].values()):,} event(s)"
    titles = {"rule_outcomes": "rules", "job_results": "jobs", "state_results": "states"}
    for name in filter(recent.get, (*titles, "losses")):
        yield "", f"{titles.get(name, name)}: {_counts(recent[name])}"
    if bound := recent["median_reaction_under"]:
        yield "", f"half of all reactions took under {bound * 1000:,g} ms"


def status(command: Command) -> int:
    command.parse()
    (report,) = ask(find_master(command.folder).paths, "status")
    return command.show(report, [f"{title:11}{text}" for title, text in _rows(report)])
