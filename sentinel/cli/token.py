"""`token create`, `list` and `revoke`, and `console`."""

from sentinel.bus.control_socket import ask
from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.options import Invocation, duration
from sentinel.cli.output import print_json, print_lines, print_table, tell
from sentinel.core.config.loader import load_master
from sentinel.model.names import parse_name
from sentinel.model.values import Data


def _ask(invocation: Invocation, operation: str, **arguments: object) -> list[Data]:
    return list(ask_or_perform(load_master(invocation.folder), operation, **arguments))


def _show(invocation: Invocation, tokens: list[Data]) -> int:
    if invocation.wants_json:
        print_json(tokens)
    elif tokens:
        rows = [{**each, "roles": ",".join(each["roles"])} for each in tokens]
        print_table(rows, ("id", "kind", "name", "roles", "creator", "expires"))
    else:
        tell("There is no token. `sentinel token create NAME --role viewer` makes one.")
    return 0


def create(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("name", help="what it is for; it appears in the audit trail")
    parser.add_argument("--role", default="viewer", help="viewer, responder, admin or your own")
    parser.add_argument(
        "--ttl",
        type=duration,
        default="90d",
        metavar="DURATION",
        help="how long it lasts; by default 90d",
    )
    parse_name((args := invocation.parse(parser)).name)
    (token,) = _ask(invocation, "token.create", **vars(args))
    if invocation.wants_json:
        print_json(token)
    else:
        tell(f"Token {token['id']} expires at {token['expires'][:19]}Z. It is shown only now:")
        print_lines([token["token"]])
    return 0


def list_tokens(invocation: Invocation) -> int:
    invocation.parse()
    return _show(invocation, _ask(invocation, "token.list"))


def revoke(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("id", metavar="ID_OR_NAME", help="from `token list`")
    return _show(invocation, _ask(invocation, "token.revoke", id=invocation.parse(parser).id))


def console(invocation: Invocation) -> int:
    invocation.parse()
    (link,) = ask(load_master(invocation.folder).paths, "token.link")
    if invocation.wants_json:
        print_json(link)
    else:
        tell(f"This signs in as {link['name']}, once, within 15 minutes:")
        print_lines([link["url"]])
    return 0
