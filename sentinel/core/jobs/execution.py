"""Runs one recorded job, on a minion or on the master."""

import logging
import time
from collections.abc import Callable
from functools import partial

from sentinel import __version__
from sentinel.core.workers import Workers
from sentinel.model.errors import Invalid
from sentinel.model.jobs import EXPIRED, Client, Job, Result
from sentinel.model.values import printable
from sentinel.plugin.registry import find_function

log = logging.getLogger(__name__)


def run_job(
    workers: Workers,
    job: Job,
    client: Client,
    expires: float,
    context: object,
    *,
    may_start: Callable[[str, bool], bool],
    finish: Callable[[str, Result], object],
) -> None:
    """Run a job and store its result with `finish`.

    `may_start` gets the job's id and whether its function is idempotent. For one that is not, it
    must record the start.
    """
    results: list[Result] = []

    def attempt() -> None:
        try:
            function = find_function(client, job.function)
        except Invalid as error:
            # The master knew the function, so it may run a later release.
            results.append(Result.of_error(error.within(f"in Sentinel {__version__}")))
            return
        if time.time() > expires:
            results.append(EXPIRED)
        elif may_start(job.jid, function.idempotent):
            may_repeat = function.idempotent
            results.append(function.execute(context, job.args, job.kwargs, may_repeat=may_repeat))

    workers.persist("jobs", attempt)
    for result in results:
        log_result(job.jid, job.function, result)
        workers.persist("jobs", partial(finish, job.jid, result))


def log_result(jid: str, function: str, result: Result) -> None:
    if result.status == "refused":
        log.warning("job %s, %s, was refused: %s", jid, function, printable(str(result.value)))
    log.debug("job %s, %s: %s", jid, function, result.status)
