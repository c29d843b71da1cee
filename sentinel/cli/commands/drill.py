"""`drill`."""

from typing import get_args

from sentinel.bus.control_socket import ask
from sentinel.cli.command import Command, duration
from sentinel.cli.output import tell
from sentinel.core.config.loader import load_master
from sentinel.model.drills import DrillKind


def drill(command: Command) -> int:
    command.option("kind", help="ssh, privilege, file, or a rule such as web-scanner")
    command.option("minion", nargs="?", help="needed if several are connected")
    command.option("-t", "--timeout", type=duration, default=30, help="for each step")
    args, passed = command.parse(), True
    args.kind = args.kind.lower() if args.kind.lower() in get_args(DrillKind) else args.kind
    for step in ask(load_master(command.folder).paths, "drill.run", **vars(args)):
        passed &= step["ok"]
        head = f"{step['seconds'] * 1000:7.0f} ms  {'ok' if step['ok'] else 'FAILED':6} "
        command.show(step, f"{head} {step['step']:8}{step['detail']}".split("\n"))
    tell(f"The {args.kind} drill {'passed' if passed else 'failed'}.")
    return 0 if passed else 1
