"""`secret get`: whether a secret can be read, or with `--show` what it is."""

import sys

from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.options import Invocation
from sentinel.cli.output import print_json, tell
from sentinel.core.config.loader import load_master
from sentinel.model.names import parse_name
from sentinel.model.values import normalise, printable, to_bytes


def get(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("name", metavar="NAME", help="like vault:app/db#password")
    parser.add_argument("--pillar", metavar="MINION", help="NAME is a key in this minion's pillar")
    parser.add_argument("--show", action="store_true", help="print the value; this is audited")
    args = invocation.parse(parser)
    asked = {"name": normalise(args.name), "minion": args.pillar and parse_name(args.pillar)}
    (value,) = ask_or_perform(load_master(invocation.folder), "secret.get", show=args.show, **asked)
    if invocation.wants_json or not isinstance(value, str):
        print_json(value)
    elif sys.stdout.isatty():
        print("\n".join(map(printable, value.splitlines())))
    else:
        sys.stdout.buffer.write(to_bytes(value.removesuffix("\n") + "\n"))
    if not args.show:
        tell("It can be read. --show prints it, and records that in the audit trail.")
    return 0
