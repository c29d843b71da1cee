"""`status`."""

from collections.abc import Iterator

from sentinel.bus.control_socket import ask
from sentinel.cli.options import Invocation
from sentinel.cli.output import print_json, print_lines
from sentinel.cli.running_master import find_master
from sentinel.model.problems import describe
from sentinel.model.units import format_duration
from sentinel.model.values import Data

_NAMED = 8
_PROBLEMS_SHOWN = 20
#: More than a minion holds in the ordinary course.
_DEEP_SPOOL = 1000


def _counts(counts: Data) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count) or "none"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def _links(now: Data) -> Iterator[tuple[str, str]]:
    if link := now["central"]:
        state = f"DOWN since {link['since']} ({link['trouble']})"
        behind = f"{link['lag']:,} event(s) behind"
        behind += f", the oldest by {format_duration(link['lag_seconds'])}" * bool(link["lag"])
        yield (
            "Central",
            f"{link['master'] + ' connected' if link['connected'] else state}; {behind}",
        )
    for each in now["regions"]:
        state = f"connected, {each['lag'] or 0:,} event(s) behind" if each["connected"] else "AWAY"
        yield "Region", f"{each['name']} {state}; {each['minions']:,} minion(s)"


def _health(problems: list[Data]) -> Iterator[tuple[str, str]]:
    yield "Health", f"UNHEALTHY: {len(problems):,} problem(s)" if problems else "no problems"
    for each in problems[:_PROBLEMS_SHOWN]:
        yield "", describe(each)
    if len(problems) > _PROBLEMS_SHOWN:
        yield "", f"and {len(problems) - _PROBLEMS_SHOWN:,} more; `sentinel doctor` lists all"


def _rows(now: Data) -> Iterator[tuple[str, str]]:
    minions, recent = now["minions"], now["recent"]
    if "problems" in now:
        yield from _health(now["problems"])
    for each in now["masters"] if now["masters"][1:] else ():
        differs = f"; DIFFERS from the leader in: {', '.join(each['differs'])}"
        role = ", the leader" * each["owner"] + differs * bool(each["differs"])
        yield "Master", f"{each['name']} ({each['version']}){role}"
    away = [name for name, each in minions.items() if not each["connected"]]
    yield (
        "Minions",
        f"{len(minions) - len(away)} of {len(minions)} connected"
        + f"; away: {_some(away)}" * bool(away),
    )
    # Until it is restarted, the master may be of the release before this command.
    for version, names in now.get("other_versions", {}).items():
        yield "", f"{len(names)} on {version}, not {now['version']}: {_some(names)}"
    beacons = [
        (f"{name}/{b}", ok) for name, each in minions.items() for b, ok in each["beacons"].items()
    ]
    blind = [name for name, ok in beacons if not ok]
    yield (
        "Beacons",
        f"{len(beacons) - len(blind)} of {len(beacons)} working"
        + f"; failing: {_some(blind)}" * bool(blind),
    )
    deep = [name for name, each in minions.items() if (each["spool"] or 0) > _DEEP_SPOOL]
    spooled = sum(each["spool"] or 0 for each in minions.values())
    yield "Spools", f"{spooled:,} record(s) wait" + f"; most on {_some(deep)}" * bool(deep)
    paused = [f"{each['rule'] or 'all'} by {each['user']}" for each in now["pauses"]]
    behind = f"; {format_duration(now['reactor_lag'])} behind" * (now["reactor_lag"] >= 1)
    yield "Rules", _counts(now["rules"]) + f"; PAUSED: {_some(paused)}" * bool(paused) + behind
    yield "Leases", _counts(now["leases"])
    yield (
        "Waiting",
        _counts(
            {
                "approval(s)": now["approvals"],
                "playbook run(s)": now["runs"],
                **{f"{state} job(s)": n for state, n in now["jobs"].items()},
            }
        ),
    )
    yield from _links(now)
    for each in now["forwarders"]:
        error = f": {each['last_error']}" * (each["state"] not in ("new", "ok"))
        load = f"{each['lag']:,} behind, {each['dead_letters']:,} dead letter(s)"
        yield "Forwarder", f"{each['name']} {each['state']}{error}; {load}"
    for each in now["receivers"]:
        yield (
            "Receiver",
            f"{each['name']}: {each['queued']} queued"
            + f"; {each['last_error']}" * bool(each["last_error"]),
        )
    yield (
        "Last hour" if recent["whole_hour"] else "Lately",
        f"{sum(recent['events'].values()):,} event(s)",
    )
    for title, name in (
        ("rules", "rule_outcomes"),
        ("jobs", "job_results"),
        ("states", "state_results"),
        ("losses", "losses"),
    ):
        yield from [("", f"{title}: {_counts(recent[name])}")] * bool(recent[name])
    if bound := recent["median_reaction_under"]:
        yield "", f"half of all reactions took under {bound * 1000:,g} ms"


def status(invocation: Invocation) -> int:
    invocation.parse()
    (now,) = ask(find_master(invocation.folder).paths, "status")
    if invocation.wants_json:
        print_json(now)
    else:
        print_lines([f"{title:11}{text}" for title, text in _rows(now)])
    return 0
