"""Finds out whether a rule's containment may hit a legitimate user, and so needs approval."""

from collections.abc import Sequence
from ipaddress import ip_network
from typing import Literal, NamedTuple

from sentinel.core.guards import familiar_addresses
from sentinel.core.store.connection import Reader
from sentinel.model.events import Event
from sentinel.model.jobs import Job
from sentinel.model.limits import UNCONFIRMED, TriggerEvidence
from sentinel.model.network import Network, format_network, key_range
from sentinel.plugin.functions import Function

#: RFC 1918, carrier-grade NAT and unique local addresses. Many people may share each of them.
PRIVATE_NETWORKS = tuple(
    map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"))
)
_PRIVATE_RANGES = tuple(map(key_range, PRIVATE_NETWORKS))


class ApprovalReason(NamedTuple):
    """Why a person must decide, as a kind and as a sentence."""

    kind: Literal["unconfirmed", "familiar", "private"]
    why: str


def evidence_of(events: Sequence[Event]) -> TriggerEvidence:
    """Summarise the events that made a rule fire. There must be at least one."""
    began, received = min((min(each.time, each.received), each.received) for each in events)
    reasons = (each.data.get(UNCONFIRMED) for each in events)
    return TriggerEvidence(began, received, str(next(filter(None, reasons), ""))[:300])


def blocked_network(function: Function, job: Job) -> Network | None:
    """Return the network that the job would block. Its arguments have been checked."""
    network_of = function.safety.blocks_network
    return network_of(function.by_parameter(job.args, job.kwargs)) if network_of else None


def is_private(network: Network) -> bool:
    first, last = key_range(network)
    return any(first <= high and low <= last for low, high in _PRIVATE_RANGES)


def find_reason(
    db: Reader, function: Function, job: Job, evidence: TriggerEvidence, *, spares_private: bool
) -> ApprovalReason | None:
    network = blocked_network(function, job)
    login = familiar_addresses.login_before(db, network, evidence) if network else None
    return reason_for(function, evidence, network, login, spares_private=spares_private)


def reason_for(
    function: Function,
    evidence: TriggerEvidence,
    network: Network | None,
    login: familiar_addresses.FamiliarAddress | None,
    *,
    spares_private: bool,
) -> ApprovalReason | None:
    """`login` is one from the blocked `network`, from before the evidence began."""
    if function.effect != "contains":
        return None
    if evidence.unconfirmed:
        return ApprovalReason("unconfirmed", f"its evidence is unconfirmed: {evidence.unconfirmed}")
    if not network:
        return None
    if login:
        return ApprovalReason(
            "familiar", f"{format_network(network)} is familiar: {login.describe()}"
        )
    if spares_private and is_private(network):
        return ApprovalReason(
            "private",
            f"{format_network(network)} is a private address, which many people may share "
            "(`block_private_addresses: true` on the master lets rules block these)",
        )
    return None
