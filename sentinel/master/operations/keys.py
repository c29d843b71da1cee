"""The key ceremony."""

from collections.abc import Iterator

import msgspec

from sentinel.bus.keys import master_fingerprint
from sentinel.control.access import invitations
from sentinel.core.config.setting_kinds import Fingerprint
from sentinel.master.operations.arguments import NoArguments
from sentinel.master.operations.services import Services
from sentinel.model.errors import SentinelError, require_unchanged
from sentinel.model.keys import KeyAct, MasterAct
from sentinel.model.kinds import coerce
from sentinel.model.names import parse_name
from sentinel.model.principal import Principal
from sentinel.model.values import Data


class Match(msgspec.Struct):
    pattern: str = "*"


def list_keys(services: Services, principal: Principal, request: Match) -> Iterator[Data]:
    yield {
        "master": master_fingerprint(services.config.paths.keys),
        "keys": [key.view() for key in services.keyring.matching(request.pattern)],
    }


class Change(msgspec.Struct):
    act: KeyAct
    #: The very keys that the operator was shown, so that none can slip in under the same id.
    fingerprints: set[str]
    #: Only if the keys are still in this state.
    if_state: str | None = None


def change(services: Services, principal: Principal, request: Change) -> Iterator[Data]:
    keyring = services.keyring
    keys = [key for key in keyring.matching() if key.view()["fingerprint"] in request.fingerprints]
    for key in keys:
        require_unchanged(f"the key of {key.minion}", request.if_state, key.state)
    keyring.change(request.act, keys, principal.name)
    yield from (key.view() for key in keys)
    if missed := len(request.fingerprints) - len(keys):
        raise SentinelError(f"{missed} key(s) changed meanwhile", hint="run this again")


class Invite(msgspec.Struct):
    minion: str
    ttl: float
    #: With none, a token is made.
    fingerprint: str | None = None


def invite(services: Services, principal: Principal, request: Invite) -> Iterator[Data]:
    store, minion, ttl = services.store, request.minion, request.ttl
    if request.fingerprint is None:
        parse_name(minion.replace("*", "x").replace("?", "x"))
        own = master_fingerprint(services.config.paths.keys)
        yield invitations.new_token(store, minion, ttl, principal.name, master_finger=own)
    else:
        finger = coerce(request.fingerprint, Fingerprint)
        yield invitations.expect(store, parse_name(minion), finger, ttl, principal.name)


def list_invitations(
    services: Services, principal: Principal, request: NoArguments
) -> Iterator[Data]:
    yield from (each.view() for each in invitations.current(services.store))


class Withdraw(msgspec.Struct):
    invitation: str


def withdraw(services: Services, principal: Principal, request: Withdraw) -> Iterator[Data]:
    yield invitations.withdraw(services.store, request.invitation, principal.name)


class MasterChange(msgspec.Struct):
    act: MasterAct
    fingerprint: str


def announce(services: Services, principal: Principal, request: MasterChange) -> Iterator[Data]:
    """The command changes the files itself, since the master need not see an offline key."""
    finger = coerce(request.fingerprint, Fingerprint)
    services.keyring.announce(request.act, finger, principal.name)
    yield {}
