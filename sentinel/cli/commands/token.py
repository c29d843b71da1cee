"""`token create`, `list` and `revoke`, and `console`."""

from sentinel.bus.control_socket import ask
from sentinel.cli.command import Command, duration
from sentinel.cli.output import print_json, print_lines, table, tell
from sentinel.core.config.loader import load_master
from sentinel.model.names import parse_name
from sentinel.model.values import Data


def _show(command: Command, tokens: list[Data]) -> int:
    rows = [{**each, "roles": ",".join(each["roles"])} for each in tokens]
    return command.show(
        tokens,
        table(rows, "id kind name roles creator expires"),
        "There is no token. `sentinel token create NAME --role viewer` makes one.",
    )


def create(command: Command) -> int:
    command.option("name", help="what it is for; it appears in the audit trail")
    command.option("--role", default="viewer", help="viewer, responder, admin or your own")
    command.option(
        "--ttl",
        type=duration,
        default="90d",
        metavar="DURATION",
        help="how long it lasts; by default 90d",
    )
    args = command.parse()
    parse_name(args.name)
    (token,) = command.ask("token.create", **vars(args))
    if command.wants_json:
        print_json(token)
    else:
        tell(f"Token {token['id']} expires at {token['expires'][:19]}Z. It is shown only now:")
        print_lines([token["token"]])
    return 0


def list_tokens(command: Command) -> int:
    command.parse()
    return _show(command, command.ask("token.list"))


def revoke(command: Command) -> int:
    command.option("id", metavar="ID_OR_NAME", help="from `token list`")
    return _show(command, command.ask("token.revoke", id=command.parse().id))


def console(command: Command) -> int:
    command.parse()
    (link,) = ask(load_master(command.folder).paths, "token.link")
    if command.wants_json:
        print_json(link)
    else:
        tell(f"This signs in as {link['name']}, once, within 15 minutes:")
        print_lines([link["url"]])
    return 0
