"""What is in force: leases and rules."""

from collections.abc import Iterator

from sentinel.control import lease_records
from sentinel.control.guards import pauses_and_silences
from sentinel.master.operations.arguments import NoArguments
from sentinel.master.operations.services import Services
from sentinel.model.principal import Principal
from sentinel.model.values import Data, normalise


def leases(services: Services, principal: Principal, request: NoArguments) -> Iterator[Data]:
    for minion, lease in lease_records.in_force(services.store, services.connected):
        yield lease.view(minion)


def rules(services: Services, principal: Principal, request: NoArguments) -> Iterator[Data]:
    held_back = pauses_and_silences.load(services.store)
    for rule in services.rules().rules:
        yield normalise({**rule.view(), "paused": held_back.pause_of(rule.name)})
