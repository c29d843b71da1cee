"""What is in force: leases and rules."""

from collections.abc import Iterator

import msgspec

from sentinel.containment import ledger
from sentinel.guards import restraints
from sentinel.model.principal import Principal
from sentinel.model.values import Data, normalise
from sentinel.operations.services import Services


class Nothing(msgspec.Struct):
    pass


def leases(services: Services, principal: Principal, request: Nothing) -> Iterator[Data]:
    for minion, lease in ledger.in_force(services.store, services.connected):
        yield lease.view(minion)


def rules(services: Services, principal: Principal, request: Nothing) -> Iterator[Data]:
    held_back = restraints.load(services.store)
    for rule in services.rules().rules:
        yield normalise({**rule.view(), "paused": held_back.pause_of(rule.name)})
