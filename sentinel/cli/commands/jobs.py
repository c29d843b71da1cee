"""`exec` and `run`."""

import argparse
from collections.abc import Iterable, Iterator

from sentinel.bus.control_socket import ask
from sentinel.cli.command import Command, add_function, duration
from sentinel.cli.formats import choose_format, print_returns, print_value
from sentinel.cli.output import tell
from sentinel.cli.progress import Progress
from sentinel.core.config.loader import load_master
from sentinel.model.errors import Invalid
from sentinel.model.jobs import EXIT_STATUS, runner_return
from sentinel.model.values import Data
from sentinel.plugin.registry import WHEEL_MODULES

#: By target type: its flags, and what the target then is.
_TARGET_FLAGS = {
    "list": (("-L", "--list"), "ids with commas between"),
    "pcre": (("-E", "--pcre"), "a regular expression for ids"),
    "ipcidr": (("-S", "--ipcidr"), "an address or a network"),
    "grain": (("-G", "--grain"), "GRAIN:GLOB"),
    "grain_pcre": (("-P", "--grain-pcre"), "GRAIN:REGEX"),
    "pillar": (("-I", "--pillar"), "PILLAR_KEY:GLOB"),
    "pillar_pcre": (("-J", "--pillar-pcre"), "PILLAR_KEY:REGEX"),
    "label": (("--label",), "LABEL:GLOB"),
    "nodegroup": (("-N", "--nodegroup"), "a nodegroup"),
    "compound": (("-C", "--compound"), "terms joined by and, or and not"),
}


def add_target(command: Command, names: Iterable[str]) -> None:
    types = command.parser.add_mutually_exclusive_group()
    for name in names:
        flags, what = _TARGET_FLAGS[name]
        text = f"the target is {what}"
        types.add_argument(*flags, dest="target_type", action="store_const", const=name, help=text)


def add_display(command: Command) -> None:
    command.flag("-s", "--static", help="print all returns together at the end")
    command.flag("--summary", help="end with counts, and name who did not succeed")
    command.flag("--full-return", help="show each return's status and exit code")


def _parse(command: Command) -> argparse.Namespace:
    command.option("target", help="a glob of minion ids, unless a flag says otherwise")
    add_function(command, required="--preview-target" not in command.words)
    add_target(command, _TARGET_FLAGS)
    command.option("--delimiter", default=":", metavar="SIGN", help="in place of : in KEY:VALUE")
    command.flag("--preview-target", help="list the minions and run nothing")
    command.option(
        "-t", "--timeout", type=duration, help="stop waiting for returns after this long"
    )
    command.flag("--queue", help="hold the job for minions that are away")
    command.option(
        "--async", dest="wait", action="store_false", help="print the job's id and do not wait"
    )
    add_display(command)
    command.option("-b", "--batch", "--batch-size", metavar="N", help="run on N, or N%%, at a time")
    command.option("--batch-wait", type=_pause, metavar="DURATION", help="rest after each return")
    command.option(
        "--batch-safe-limit", type=int, metavar="N", help="use batches for N minions or more"
    )
    command.option("--batch-safe-size", metavar="N", help="the size of those batches; by default 8")
    return command.parse()


def _pause(text: str) -> float:
    return 0 if text == "0" else duration(text)


def _target(args: argparse.Namespace) -> Data:
    target_type = args.target_type or "glob"
    if args.delimiter == ":":
        return {"target": args.target, "target_type": target_type}
    from sentinel.core.targeting.expression import KEYED, LETTERS

    if target_type not in KEYED or len(args.delimiter) != 1:
        raise Invalid(
            "--delimiter takes one character, and goes with -G, -P, -I, -J or --label",
            hint="in a compound target, write it like G|@key|value",
        )
    letter = next(letter for letter, name in LETTERS.items() if name == target_type)
    return {"target": [f"{letter}{args.delimiter}@{args.target}"], "target_type": "compound"}


def _batch(args: argparse.Namespace) -> Data | None:
    wait = args.batch_wait or 0
    if args.batch is not None:
        return {"size": args.batch, "wait": wait}
    if args.batch_safe_limit:
        size = args.batch_safe_size or "8"
        return {"size": size, "wait": wait, "threshold": args.batch_safe_limit}
    if wait or args.batch_safe_size:
        raise Invalid("no batches were asked for", hint="add -b N or --batch-safe-limit N")
    return None


def execute(command: Command) -> int:
    args = _parse(command)
    paths, out = load_master(command.folder).paths, command.common.out
    if args.preview_target:
        (minions,) = ask(paths, "job.preview", **_target(args))
        print_value(minions, out)
        return 0
    replies = ask(
        paths,
        "job.run",
        client="local",
        function=args.function,
        words=args.words,
        timeout=args.timeout,
        queue=args.queue,
        wait=args.wait,
        batch=_batch(args),
        **_target(args),
    )
    job = next(replies)
    if (width := job.pop("batch")) and args.batch is None:
        tell(f"note: {len(job['minions'])} minions match, so {width} run at a time")
    if args.wait:
        return show_returns(replies, job["minions"], args, choose_format(out, args.function))
    print_value(job if out in ("json", "yaml") else job["jid"], out)
    worst = 0
    for reply in replies:
        worst = max(worst, EXIT_STATUS[reply["status"]])
        tell(f"{reply['minion']}: {reply['return']}")
    return worst


def show_returns(
    replies: Iterator[Data], minions: list[str], args: argparse.Namespace, out: str
) -> int:
    collected = {}
    with Progress(minions) as progress:
        for reply in replies:
            full = {"ret": reply["return"], "retcode": reply["retcode"], "status": reply["status"]}
            shown = {reply["minion"]: full if args.full_return else reply["return"]}
            progress.hide()
            if args.static:
                collected.update(shown)
            else:
                print_returns(shown, out)
            progress.record(reply["minion"], reply["status"])
    if collected:
        print_returns(dict(sorted(collected.items())), out)
    if args.summary:
        tell(progress.summary())
    return max((EXIT_STATUS[status] for status in progress.statuses.values()), default=0)


def run(command: Command) -> int:
    add_function(command)
    args = command.parse()
    paths = load_master(command.folder).paths
    client = "wheel" if args.function.partition(".")[0] in WHEEL_MODULES else "runner"
    _, reply = ask(paths, "job.run", client=client, function=args.function, words=args.words)
    value, out = runner_return(reply), command.common.out
    if not out and isinstance(value, dict) and value.get("outputter") == "highstate":
        print_returns(value["data"], "highstate")
    else:
        print_value(value, out)
    return EXIT_STATUS[reply["status"]]
