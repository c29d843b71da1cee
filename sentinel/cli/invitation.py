"""`key token`, `key expect`, `key invitations` and `key withdraw`."""

from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.options import Invocation, duration
from sentinel.cli.output import print_json, print_lines, tell
from sentinel.core.config.loader import load_master
from sentinel.model.values import Data


def _ask(invocation: Invocation, operation: str, **arguments: object) -> list[Data]:
    return list(ask_or_perform(load_master(invocation.folder), operation, **arguments))


def _show(invocation: Invocation, value: object, *lines: str) -> int:
    if invocation.wants_json:
        print_json(value)
    else:
        print_lines(list(lines))
    return 0


def token(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("minion", metavar="ID", help="the id that may use it, or a glob")
    parser.add_argument("--ttl", type=duration, default=3600, help="how long it lasts (1h)")
    args = invocation.parse(parser)
    (made,) = _ask(invocation, "key.invite", minion=args.minion, ttl=args.ttl)
    tell(f"Set this as the minion's enrol_token. It works once, until {made['expires']}.")
    return _show(invocation, made, made["token"])


def expect(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("minion", metavar="ID", help="the minion's id")
    parser.add_argument("fingerprint", help="from the minion's log, or its `key.finger`")
    parser.add_argument("--ttl", type=duration, default=3600, help="how long to wait for it (1h)")
    args = invocation.parse(parser)
    (made,) = _ask(
        invocation, "key.invite", minion=args.minion, ttl=args.ttl, fingerprint=args.fingerprint
    )
    return _show(invocation, made, f"This key is accepted if it asks before {made['expires']}.")


def invitations(invocation: Invocation) -> int:
    invocation.parse()
    found = _ask(invocation, "key.invitations")
    line = "{invitation}  {kind} for {id}, from {user}, until {expires}"
    return _show(invocation, found, *map(line.format_map, found))


def withdraw(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("invitation", help="as `sentinel key invitations` lists it")
    (gone,) = _ask(invocation, "key.withdraw", invitation=invocation.parse(parser).invitation)
    return _show(invocation, gone, f"The {gone['kind']} for {gone['id']} is withdrawn.")
