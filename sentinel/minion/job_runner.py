"""Runs jobs on the minion, and tracks each so that it can be listed and stopped."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

from sentinel.core.jobs.execution import log_result, run_job
from sentinel.core.jobs.result_writer import ResultWriter
from sentinel.core.workers import Workers
from sentinel.host.running_jobs import KILLED, JobHost, RunningJob, RunningJobs
from sentinel.minion.context import MinionContext, ProxyContext
from sentinel.minion.job_inbox import QueuedJob
from sentinel.minion.job_queues import BLOCK, may_repeat
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Invalid, Refused, Transient
from sentinel.model.jobs import EXPIRED, Job, Result
from sentinel.model.names import new_id
from sentinel.plugin.context import JobInfo
from sentinel.plugin.host import RemoteHost
from sentinel.plugin.registry import find_function

log = logging.getLogger(__name__)

_LEASE_POLL_INTERVAL = 0.02


class JobRunner:
    """Builds each job's context, checks the minion's policy, and runs the job."""

    def __init__(self, services: MinionServices, workers: Workers) -> None:
        self._services = services
        self._workers = workers
        self._inbox = services.inbox
        self._policy_file = str(services.config.paths.config / "policy")
        self._running_jobs = services.running_jobs = RunningJobs()
        self.results = ResultWriter(workers, self._inbox.finish_all)
        #: Set once the master has had a chance to say that rules are paused.
        self.may_run_rule_jobs = threading.Event()

    def _build_context(self, job_info: JobInfo, running: RunningJob) -> MinionContext:
        """Build a job's context. The policy applies to all jobs, as the master influences all."""
        if proxy := self._services.config.proxy:
            context = ProxyContext(self._services, job_info, proxy, running.check)
            if isinstance(host := cast(object, context.host), RemoteHost):
                host.check = running.check
                running.afterwards.callback(host.close)
            return context
        if not os.path.lexists(self._policy_file):
            return MinionContext(self._services, job_info, JobHost(running))
        from sentinel.minion.path_restrictions import RestrictedHost
        from sentinel.minion.policy import PolicyEnforcer

        policy = PolicyEnforcer(self._services.config.paths)
        restricted = RestrictedHost(running, policy.restrictions)
        return MinionContext(self._services, job_info, restricted, policy)

    @contextmanager
    def maintenance_context(self) -> Iterator[MinionContext]:
        running = RunningJob(Job(new_id(), "local", "mine.update", [], {}))
        with running.afterwards:
            yield self._build_context(JobInfo(), running)

    def refuse_paused(self) -> None:
        self._inbox.refuse_paused(lambda jid: jid in self._running_jobs or jid in self.results)

    def _load(self, seqs: list[int]) -> list[QueuedJob]:
        """Read the jobs that are still to run. Those of rules first wait for news of a pause."""
        jobs: list[QueuedJob] = []
        self._workers.persist("jobs", lambda: jobs.extend(self._inbox.load(seqs)))
        if any(queued.job.cause.rule for queued in jobs):
            self.may_run_rule_jobs.wait()
        return [] if self._workers.stopping.is_set() else jobs

    def _refusal(self, queued: QueuedJob, context: MinionContext) -> Result | None:
        job = queued.job
        if refusal := self._inbox.refusal_by_pause(queued):
            return refusal
        if refusal := _refusal_by_policy(context, job):
            log.warning("job %s, %s, was refused by the policy", job.jid, job.function)
        return refusal

    def run_each(self, seqs: list[int]) -> None:
        for queued in self._load(seqs):
            self._run(queued)

    def _run(self, queued: QueuedJob) -> None:
        job = queued.job
        with self._running_jobs.track(job) as running:
            context = self._build_context(queued.info, running)

            def may_start(jid: str, idempotent: bool) -> bool:
                if refusal := self._refusal(queued, context):
                    self.results.add({jid: refusal})
                    return False
                self._await_lease(queued)
                return self._inbox.may_start(jid, idempotent)

            def finish(jid: str, result: Result) -> None:
                if may_repeat(job):
                    self.results.add({jid: context.conclude(result)})
                else:
                    # A crash would turn an unwritten result into `interrupted`.
                    self._inbox.finish(jid, context.conclude(result))

            run_job(
                self._workers,
                job,
                "local",
                queued.expires,
                context,
                may_start=may_start,
                finish=finish,
            )

    def _await_lease(self, queued: QueuedJob) -> None:
        """A release or an extension may have overtaken the job that takes its lease."""
        if (job := queued.job).function in ("lease.release", "lease.extend"):
            leases = self._services.leases
            which = str(job.args[0] if job.args else job.kwargs.get("which"))
            while self._inbox.has_containment_before(queued.seq):
                if leases.is_named(which, job.jid):
                    return
                if self._workers.stopping.wait(_LEASE_POLL_INTERVAL):
                    raise Transient("the minion is stopping")

    def run_blocks(self, seqs: list[int]) -> None:
        """Run `firewall.block` jobs together. A proxy's go to another system, one at a time."""
        if self._services.config.proxy:
            self.run_each(seqs)
            return
        from sentinel.minion.block_jobs import run_blocks

        if not (jobs := self._load(seqs)):
            return
        results: dict[str, Result] = {}
        with ExitStack() as stack:
            tracked = [stack.enter_context(self._running_jobs.track(each.job)) for each in jobs]
            context = self._build_context(JobInfo(), tracked[0])

            def attempt() -> None:
                now, allowed = time.time(), []
                # Read again, since a job may have been killed before it was tracked.
                for queued in self._inbox.load(seqs):
                    if (
                        ending := EXPIRED
                        if now > queued.expires
                        else self._refusal(queued, context)
                    ):
                        results[queued.job.jid] = ending
                    else:
                        allowed.append(queued)
                ran = run_blocks(self._services.leases, self._services.config.id, allowed)
                for jid, result in ran.items():
                    log_result(jid, BLOCK, result)
                results.update(ran)

            self._workers.persist("jobs", attempt)
            self.results.add(results)

    def run_scheduled(self, job: Job) -> Result:
        try:
            function = find_function("local", job.function)
        except Invalid as error:
            return Result.of_error(error)
        with self._running_jobs.track(job) as running:
            context = self._build_context(JobInfo(job.jid), running)
            refusal = _refusal_by_policy(context, job)
            result = refusal or function.execute(context, job.args, job.kwargs)
        return KILLED if running.signal else context.conclude(result)


def _refusal_by_policy(context: MinionContext, job: Job) -> Result | None:
    try:
        context.permit(find_function("local", job.function), job.args, job.kwargs)
    except (Invalid, Refused, ValueError) as error:
        return Result.of_error(error)
    return None
