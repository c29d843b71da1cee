"""`playbook run`, `list`, `show`, `pause`, `resume` and `cancel`."""

import re
from collections.abc import Iterator
from typing import Any

from sentinel.bus.control_socket import ask
from sentinel.cli.command import Command
from sentinel.cli.output import first_names, report_errors, table, tell, text_if
from sentinel.core.config.loader import load_master
from sentinel.model.errors import Invalid, NoAnswer, SentinelError, brief, suggest
from sentinel.model.jobs import runner_return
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


def _replies(command: Command, function: str, *words: str, wait: bool = True) -> Iterator[Data]:
    paths = load_master(command.folder).paths
    job = {"client": "runner", "function": f"playbook.{function}", "words": words}
    return ask(paths, "job.run", **job, wait=wait)


def _ask(command: Command, function: str, *words: str) -> Any:
    return runner_return(list(_replies(command, function, *words))[1])


def _wave_notes(step: Data) -> Iterator[str]:
    for number, names in enumerate(step.get("batches", ()), 1):
        yield f"batch {number}: {first_names(names, 10)}"
    wave = step.get("wave", {})
    groups: dict[tuple[str, str], list[str]] = {}
    for each in wave.get("members", ()):
        batch = (
            "canary" if each["canary"] else f"batch {each['batch']}" if each["batch"] else "later"
        )
        doing = each["action"] or each["phase"]
        state = (
            each["state"]
            + text_if(doing, f" ({doing})")
            + text_if(each["held"], ", held for approval")
        )
        groups.setdefault((f"{batch}: {state}", each["reason"]), []).append(each["name"])
    for (what, reason), names in groups.items():
        yield f"{what}: {first_names(names, 10)}" + text_if(reason, f" - {reason}")
    if wave.get("waiting"):
        yield f"waiting {wave['waiting']}"


def _draw(view: Data) -> Iterator[str]:
    """Yield the lines that show a run or a playbook. Parallel steps share a stage number."""
    yield " ".join(filter(None, map(view.get, ("playbook", "id", "state"))))
    stages: dict[str, int] = {}
    for step in view["steps"]:
        stages[step["name"]] = 1 + max(map(stages.__getitem__, step["needs"]), default=0)
    width = max(map(len, stages))
    for step in sorted(view["steps"], key=lambda step: stages[step["name"]]):
        state, undo = step.get("state", ""), step["undo"] or {}
        words = [step["does"], *map(str, step.get("arg", ()))]
        words += [f"{key}={value}" for key, value in step.get("args", {}).items()]
        if minions := [m for m in step.get("targets") or step.get("minions", ()) if m[0] != "_"]:
            words.append(f"on {', '.join(minions[:5])}{text_if(minions[5:], ', ...')}")
        if step["needs"]:
            words.append(f"(after {', '.join(step['needs'])})")
        head = f"{stages[step['name']]:>3} [{_MARKS.get(state, ' ')}] {step['name']:{width}}"
        yield f"{head}  {state:{10 if state else 0}} {' '.join(words)[:300]}"
        notes = [step.get("reason"), *_wave_notes(step)]
        if undo:
            parts = filter(None, map(undo.get, ("does", "state", "reason")))
            notes.append(" ".join(["undo:", *parts]))
        for note in filter(None, notes):
            yield from (f"{'':{len(head)}}  {line}" for line in note.split("\n"))


def _print(command: Command, view: Data) -> None:
    command.show(view, _draw(view))


def run(command: Command) -> int:
    command.option("name", help="a file in playbooks/, or a Salt orchestration")
    command.option("inputs", nargs="*", metavar="KEY=VALUE", default=[], help="its inputs")
    command.flag("--dry-run", help="show the steps, and run none")
    command.option("--async", dest="wait", action="store_false", help="print the run's id")
    args = command.parse()
    for word in args.inputs:
        if "=" not in word:
            raise Invalid(f"{brief(word)} is not an input", hint="write it as KEY=VALUE")
    if args.dry_run or not args.wait:
        # Plan with --async too, so that a wrong name or input is reported here.
        plan = _ask(command, "plan", args.name, *args.inputs)
        if args.dry_run:
            _print(command, plan)
            return 0 if plan["ok"] else 1
    replies = _replies(command, "run", args.name, *args.inputs, wait=args.wait)
    id = next(replies)["jid"]
    if not args.wait:
        return command.show({"id": id}, [id])
    try:
        reply = next(replies)
    except (KeyboardInterrupt, SentinelError):
        tell(f"The run goes on; see `sentinel playbook show {id}`, or `cancel` it.")
        raise
    runner_return(reply)
    _print(command, view := _ask(command, "show", id))
    return 0 if view["state"] == "ok" else 1


def _playbooks(command: Command, errors: list[Invalid]) -> Iterator[Data]:
    from sentinel.orchestrate.results import catalogue

    return catalogue(command.folder, errors)


def _usage(playbook: Data) -> str:
    inputs = playbook["inputs"].items()
    return " ".join(name if each["required"] else f"[{name}]" for name, each in inputs)


def list_playbooks(command: Command) -> int:
    command.flag("--runs", help="list runs instead: open, then latest")
    errors: list[Invalid] = []
    if command.parse().runs:
        rows, columns = _ask(command, "list_runs"), "id playbook state started rule"
    else:
        rows, columns = list(_playbooks(command, errors)), "playbook inputs description"
        if not command.wants_json:
            rows = [{**row, "inputs": _usage(row)} for row in rows]
    command.show(
        rows,
        table(rows, columns),
        f"There is none. Playbooks go in {command.folder / 'playbooks'}.",
    )
    return report_errors(errors)


def show(command: Command) -> int:
    command.option("which", metavar="RUN_OR_NAME", help="a run's id, or a playbook's name")
    if re.match(JOB_ID_PATTERN, which := command.parse().which):
        _print(command, _ask(command, "show", which))
        return 0
    errors: list[Invalid] = []
    known = {each["playbook"]: each for each in _playbooks(command, errors)}
    if which not in known:
        report_errors(errors)
        raise NoAnswer(f"there is no run or playbook {brief(which)}", hint=suggest(which, known))
    _print(command, known[which])
    return 0


def steer(command: Command) -> int:
    """`playbook pause`, `resume` and `cancel`."""
    function = command.name.split()[1]
    command.option("run", help="from `playbook list`")
    _, reply = _replies(command, function, id := command.parse().run)
    if reply["status"] == "failed":
        # There is no such run, or it is in no state for this.
        raise NoAnswer(str(reply["return"]))
    runner_return(reply)
    _print(command, _ask(command, "show", id))
    return 0
