"""`playbook run`, `list`, `show`, `pause`, `resume` and `cancel`."""

import re
from collections.abc import Iterator
from typing import Any

from sentinel.bus.control_socket import ask
from sentinel.cli.options import Invocation
from sentinel.cli.output import print_json, print_lines, print_table, tell
from sentinel.core.config.loader import load_master
from sentinel.model.errors import Invalid, NoAnswer, SentinelError, brief, error_for, suggest
from sentinel.model.jobs import EXIT_STATUS
from sentinel.model.names import JOB_ID_PATTERN
from sentinel.model.values import Data

_MARKS = {
    "ok": "+",
    "failed": "!",
    "would fail": "!",
    "running": ">",
    "skipped": "-",
    "cancelled": "x",
}


def _replies(
    invocation: Invocation, function: str, *words: str, wait: bool = True
) -> Iterator[Data]:
    paths = load_master(invocation.folder).paths
    asked = {"client": "runner", "function": f"playbook.{function}", "words": words}
    return ask(paths, "job.run", **asked, wait=wait)


def _value(reply: Data) -> Any:
    if isinstance(reply["return"], str) and (status := EXIT_STATUS[reply["status"]]):
        raise error_for(status)(reply["return"])
    return reply["return"]


def _ask(invocation: Invocation, function: str, *words: str) -> Any:
    return _value(list(_replies(invocation, function, *words))[1])


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)


def _wave_notes(step: Data) -> Iterator[str]:
    for number, names in enumerate(step.get("batches", ()), 1):
        yield f"batch {number}: {_some(names)}"
    wave = step.get("wave", {})
    alike: dict[tuple[str, str], list[str]] = {}
    for each in wave.get("members", ()):
        batch = (
            "canary" if each["canary"] else f"batch {each['batch']}" if each["batch"] else "later"
        )
        doing = each["action"] or each["phase"]
        state = each["state"] + f" ({doing})" * bool(doing) + ", held for approval" * each["held"]
        alike.setdefault((f"{batch}: {state}", each["reason"]), []).append(each["name"])
    for (what, reason), names in alike.items():
        yield f"{what}: {_some(names)}" + f" - {reason}" * bool(reason)
    if wave.get("waiting"):
        yield f"waiting {wave['waiting']}"


def _draw(shown: Data) -> Iterator[str]:
    """Steps that can run at the same time share a stage's number."""
    yield " ".join(filter(None, map(shown.get, ("playbook", "id", "state"))))
    stages: dict[str, int] = {}
    for step in shown["steps"]:
        stages[step["name"]] = 1 + max(map(stages.__getitem__, step["needs"]), default=0)
    width = max(map(len, stages))
    for step in sorted(shown["steps"], key=lambda step: stages[step["name"]]):
        state, undo = step.get("state", ""), step["undo"] or {}
        words = [step["does"], *map(str, step.get("arg", ()))]
        words += [f"{key}={value}" for key, value in step.get("args", {}).items()]
        if minions := [m for m in step.get("targets") or step.get("minions", ()) if m[0] != "_"]:
            words.append(f"on {', '.join(minions[:5])}{', ...' * (len(minions) > 5)}")
        words += [f"(after {', '.join(step['needs'])})"] * bool(step["needs"])
        head = f"{stages[step['name']]:>3} [{_MARKS.get(state, ' ')}] {step['name']:{width}}"
        yield f"{head}  {state:{10 * bool(state)}} {' '.join(words)[:300]}"
        notes = [step.get("reason"), *_wave_notes(step)]
        if undo:
            notes.append(
                " ".join(filter(None, ["undo:", *map(undo.get, ("does", "state", "reason"))]))
            )
        for note in filter(None, notes):
            yield from (f"{'':{len(head)}}  {line}" for line in note.split("\n"))


def _print(invocation: Invocation, shown: Data) -> None:
    if invocation.wants_json:
        print_json(shown)
    else:
        print_lines(_draw(shown))


def run(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("name", help="a file in playbooks/, or a Salt orchestration")
    parser.add_argument("inputs", nargs="*", metavar="KEY=VALUE", default=[], help="its inputs")
    parser.add_argument("--dry-run", action="store_true", help="show the steps, and run none")
    parser.add_argument("--async", dest="wait", action="store_false", help="print the run's id")
    args = invocation.parse(parser)
    for word in args.inputs:
        if "=" not in word:
            raise Invalid(f"{brief(word)} is not an input", hint="write it as KEY=VALUE")
    if args.dry_run or not args.wait:
        # With --async too, so that a wrong name or input is told here.
        plan = _ask(invocation, "plan", args.name, *args.inputs)
        if args.dry_run:
            _print(invocation, plan)
            return 0 if plan["ok"] else 1
    replies = _replies(invocation, "run", args.name, *args.inputs, wait=args.wait)
    id = next(replies)["jid"]
    if not args.wait:
        print_json({"id": id}) if invocation.wants_json else print_lines([id])
        return 0
    try:
        reply = next(replies)
    except (KeyboardInterrupt, SentinelError):
        tell(f"The run goes on; see `sentinel playbook show {id}`, or `cancel` it.")
        raise
    _value(reply)
    _print(invocation, shown := _ask(invocation, "show", id))
    return 0 if shown["state"] == "ok" else 1


def _playbooks(invocation: Invocation, errors: list[Invalid]) -> Iterator[Data]:
    from sentinel.orchestrate.results import catalogue

    return catalogue(invocation.folder, errors)


def _usage(playbook: Data) -> str:
    inputs = playbook["inputs"].items()
    return " ".join(name if each["required"] else f"[{name}]" for name, each in inputs)


def list_playbooks(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("--runs", action="store_true", help="list runs instead: open, then latest")
    errors: list[Invalid] = []
    if invocation.parse(parser).runs:
        rows, columns = _ask(invocation, "list_runs"), "id playbook state started rule"
    else:
        rows, columns = list(_playbooks(invocation, errors)), "playbook inputs description"
        if not invocation.wants_json:
            rows = [{**row, "inputs": _usage(row)} for row in rows]
    if invocation.wants_json:
        print_json(rows)
    elif rows:
        print_table(rows, columns.split())
    else:
        tell(f"There is none. Playbooks go in {invocation.folder / 'playbooks'}.")
    for error in errors:
        tell(str(error))
    return Invalid.status if errors else 0


def show(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("which", metavar="RUN_OR_NAME", help="a run's id, or a playbook's name")
    if re.match(JOB_ID_PATTERN, which := invocation.parse(parser).which):
        _print(invocation, _ask(invocation, "show", which))
        return 0
    errors: list[Invalid] = []
    known = {each["playbook"]: each for each in _playbooks(invocation, errors)}
    if which not in known:
        for error in errors:
            tell(str(error))
        raise NoAnswer(f"there is no run or playbook {brief(which)}", hint=suggest(which, known))
    _print(invocation, known[which])
    return 0


def _steer(invocation: Invocation, function: str) -> int:
    parser = invocation.parser()
    parser.add_argument("run", help="from `playbook list`")
    _, reply = _replies(invocation, function, id := invocation.parse(parser).run)
    if reply["status"] == "failed":
        # There is no such run, or it is in no state for this.
        raise NoAnswer(str(reply["return"]))
    _value(reply)
    _print(invocation, _ask(invocation, "show", id))
    return 0


def cancel(invocation: Invocation) -> int:
    return _steer(invocation, "cancel")


def pause(invocation: Invocation) -> int:
    return _steer(invocation, "pause")


def resume(invocation: Invocation) -> int:
    return _steer(invocation, "resume")
