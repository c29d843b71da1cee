"""`key token`, `key expect`, `key invitations` and `key withdraw`."""

from sentinel.cli.command import Command, duration
from sentinel.cli.output import tell


def token(command: Command) -> int:
    command.option("minion", metavar="ID", help="the id that may use it, or a glob")
    command.option("--ttl", type=duration, default=3600, help="how long it lasts (1h)")
    args = command.parse()
    (invite,) = command.ask("key.invite", minion=args.minion, ttl=args.ttl)
    tell(f"Set this as the minion's enrol_token. It works once, until {invite['expires']}.")
    return command.show(invite, [invite["token"]])


def expect(command: Command) -> int:
    command.option("minion", metavar="ID", help="the minion's id")
    command.option("fingerprint", help="from the minion's log, or its `key.finger`")
    command.option("--ttl", type=duration, default=3600, help="how long to wait for it (1h)")
    args = command.parse()
    (invite,) = command.ask(
        "key.invite", minion=args.minion, ttl=args.ttl, fingerprint=args.fingerprint
    )
    return command.show(invite, [f"This key is accepted if it asks before {invite['expires']}."])


def invitations(command: Command) -> int:
    command.parse()
    found = command.ask("key.invitations")
    line = "{invitation}  {kind} for {id}, from {user}, until {expires}, {uses} use(s) left"
    return command.show(found, map(line.format_map, found))


def withdraw(command: Command) -> int:
    command.option("invitation", help="as `sentinel key invitations` lists it")
    (gone,) = command.ask("key.withdraw", invitation=command.parse().invitation)
    return command.show(gone, [f"The {gone['kind']} for {gone['id']} is withdrawn."])
