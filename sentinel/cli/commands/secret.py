"""`secret get`: whether a secret can be read, or with `--show` what it is."""

import sys

from sentinel.cli.command import Command
from sentinel.cli.output import print_json, tell
from sentinel.model.names import parse_name
from sentinel.model.values import normalise, printable, to_bytes


def get(command: Command) -> int:
    command.option("name", metavar="NAME", help="like vault:app/db#password")
    command.option("--pillar", metavar="MINION", help="NAME is a key in this minion's pillar")
    command.flag("--show", help="print the value; this is audited")
    args = command.parse()
    asked = {"name": normalise(args.name), "minion": args.pillar and parse_name(args.pillar)}
    (value,) = command.ask("secret.get", show=args.show, **asked)
    if command.wants_json or not isinstance(value, str):
        print_json(value)
    elif sys.stdout.isatty():
        print("\n".join(map(printable, value.splitlines())))
    else:
        sys.stdout.buffer.write(to_bytes(value.removesuffix("\n") + "\n"))
    if not args.show:
        tell("It can be read. --show prints it, and records that in the audit trail.")
    return 0
