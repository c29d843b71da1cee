"""API tokens, and links that sign in to the console."""

from collections.abc import Iterator
from typing import Annotated

import msgspec

from sentinel.control.access import tokens
from sentinel.master.operations.arguments import ById, NoArguments
from sentinel.master.services import Services
from sentinel.model.errors import Invalid, Refused
from sentinel.model.names import NAME_PATTERN, Principal
from sentinel.model.values import Data

_YEAR = 366 * 86400
_LINK_SECONDS = 900


class Create(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]
    role: str = "viewer"
    #: In seconds.
    ttl: Annotated[float, msgspec.Meta(gt=0, le=_YEAR)] = 90 * 86400


def create(services: Services, principal: Principal, args: Create) -> Iterator[Data]:
    services.authorizer.require_role(role := args.role.lower())
    with services.store.transaction() as tx:
        token, secret = tokens.create(tx, args.name, (role,), args.ttl, by=principal.name)
    yield {**token.view(), "token": secret}


def list_tokens(services: Services, principal: Principal, args: NoArguments) -> Iterator[Data]:
    return (each.view() for each in tokens.live(services.store))


def revoke(services: Services, principal: Principal, args: ById) -> Iterator[Data]:
    with services.store.transaction() as tx:
        revoked = tokens.revoke(tx, args.id, by=principal.name)
    return (each.view() for each in revoked)


def link(services: Services, principal: Principal, args: NoArguments) -> Iterator[Data]:
    """Make a sign-in link for the caller, with the caller's roles."""
    if not (url := services.console_url):
        hint = "add `api: {}` to the master's settings"
        raise Invalid("this master serves no console", hint=hint)
    if principal.name.startswith("token:"):
        raise Refused("a token cannot sign in as a person", hint="paste it into the console")
    with services.store.transaction() as tx:
        name = principal.name
        token, secret = tokens.create(
            tx, name, principal.roles, _LINK_SECONDS, by=name, kind="link"
        )
    yield {**token.view(), "url": f"{url}/#link={secret}"}
