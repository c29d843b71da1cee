"""The only way to see a secret. The answer goes to the caller, and is stored nowhere."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from sentinel.control.audit import entries
from sentinel.control.jobs.fleet import Member
from sentinel.core.secrets.backends import secret_backends
from sentinel.core.secrets.masking import MASK
from sentinel.master.services import Services
from sentinel.model.errors import NoAnswer, brief
from sentinel.model.names import NAME_PATTERN, Principal
from sentinel.model.values import normalise, traverse


class Get(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(max_length=10_000)]
    #: With this, the name is a key in that minion's pillar.
    minion: Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)] | None = None
    show: bool = False


def get(services: Services, principal: Principal, args: Get) -> Iterator[Any]:
    if not args.minion:
        value = secret_backends(services.config.paths, services.config.settings).read(args.name)
    elif (value := traverse(Member(services.fleet, args.minion).pillar, args.name)) is None:
        raise NoAnswer(f"{args.minion}'s pillar has nothing at {brief(args.name)}")
    if args.show:
        with services.store.transaction() as tx:
            data = normalise({"name": args.name, "minion": args.minion})
            entries.record(tx, "secret.shown", data, user=principal.name)
    yield normalise(value) if args.show else MASK
