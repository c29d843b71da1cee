"""`drill`."""

from typing import get_args

from sentinel.bus.control_socket import ask
from sentinel.cli.options import Invocation, duration
from sentinel.cli.output import print_json, print_lines, tell
from sentinel.core.config.loader import load_master
from sentinel.model.drills import DrillKind


def drill(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument(
        "kind", choices=get_args(DrillKind), type=str.lower, help="the incident to stage"
    )
    parser.add_argument("minion", nargs="?", help="needed if several are connected")
    parser.add_argument("-t", "--timeout", type=duration, default=30, help="for each step")
    args, passed = invocation.parse(parser), True
    for step in ask(load_master(invocation.folder).paths, "drill.run", **vars(args)):
        passed &= step["ok"]
        if invocation.wants_json:
            print_json(step)
        else:
            head = f"{step['seconds'] * 1000:7.0f} ms  {'ok' if step['ok'] else 'FAILED':6} "
            print_lines(f"{head} {step['step']:8}{step['detail']}".split("\n"))
    tell(f"The {args.kind} drill {'passed' if passed else 'failed'}.")
    return 0 if passed else 1
