"""Runs many `firewall.block` jobs with one change to the firewall."""

from sentinel.functions.modules import firewall
from sentinel.host.containment.lease_manager import LeaseManager
from sentinel.host.containment.lease_requests import LeaseRequest
from sentinel.minion.job_inbox import QueuedJob
from sentinel.model.errors import Transient
from sentinel.model.jobs import Result

_FUNCTION = firewall.block
_DEFAULTS = {name: parameter.default for name, parameter in _FUNCTION.parameters.items()}


def _request(queued: QueuedJob) -> LeaseRequest:
    arguments = _FUNCTION.by_parameter(*_FUNCTION.bind(queued.job.args, queued.job.kwargs))
    return LeaseRequest(*firewall.subject_and_terms(**_DEFAULTS | arguments), queued.info)


def run_blocks(leases: LeaseManager, minion: str, jobs: list[QueuedJob]) -> dict[str, Result]:
    """Return each job's result. After a `Transient` error, all of them can be run again."""
    requests, results = {}, {}
    for queued in jobs:
        try:
            requests[queued.job.jid] = _request(queued)
        except Exception as error:
            results[queued.job.jid] = Result.of_error(error)
    try:
        outcomes = leases.hold_all("firewall", list(requests.values()))
    except Transient:
        raise
    except Exception as error:
        outcomes = [error] * len(requests)
    for jid, outcome in zip(requests, outcomes, strict=True):
        if isinstance(outcome, Exception):
            results[jid] = Result.of_error(outcome)
        else:
            results[jid] = Result(outcome.view(minion))
    return results
