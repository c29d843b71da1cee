"""Runs jobs on the minion, and tracks each so that it can be listed and stopped."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from sentinel.core.jobs.execution import run_job
from sentinel.core.workers import Workers
from sentinel.host.running_jobs import KILLED, JobHost, RunningJob, RunningJobs
from sentinel.minion.context import MinionContext, ProxyContext
from sentinel.minion.job_inbox import QueuedJob
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Invalid, Refused
from sentinel.model.jobs import Job, Result
from sentinel.model.names import new_id
from sentinel.plugin.context import JobInfo
from sentinel.plugin.host import RemoteHost
from sentinel.plugin.registry import find_function

log = logging.getLogger(__name__)


class JobRunner:
    """Builds each job's context, checks the minion's policy, and runs the job."""

    def __init__(self, services: MinionServices, workers: Workers) -> None:
        self._services = services
        self._workers = workers
        self._inbox = services.inbox
        self._running_jobs = services.running_jobs = RunningJobs()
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
        paths = self._services.config.paths
        if not os.path.lexists(paths.config / "policy"):
            return MinionContext(self._services, job_info, JobHost(running))
        from sentinel.minion.path_restrictions import RestrictedHost
        from sentinel.minion.policy import PolicyEnforcer

        policy = PolicyEnforcer(paths)
        restricted = RestrictedHost(running, policy.restrictions)
        return MinionContext(self._services, job_info, restricted, policy)

    @contextmanager
    def maintenance_context(self) -> Iterator[MinionContext]:
        running = RunningJob(Job(new_id(), "local", "mine.update", [], {}))
        with running.afterwards:
            yield self._build_context(JobInfo(), running)

    def run_delivered(self, queued: QueuedJob) -> None:
        job = queued.job
        if job.cause.rule:
            self.may_run_rule_jobs.wait()
            if self._workers.stopping.is_set():
                return
        job_info = JobInfo(job.jid, job.cause, queued.issued, tuple(job.from_event))
        with self._running_jobs.track(job) as running:
            context = self._build_context(job_info, running)

            def may_start(jid: str, idempotent: bool) -> bool:
                if refusal := _refusal(context, job):
                    log.warning("job %s, %s, was refused by the policy", jid, job.function)
                    self._inbox.finish(jid, refusal)
                return not refusal and self._inbox.may_start(jid, idempotent)

            run_job(
                self._workers,
                job,
                "local",
                queued.expires,
                context,
                may_start=may_start,
                finish=lambda jid, result: self._inbox.finish(jid, context.conclude(result)),
            )

    def run_scheduled(self, job: Job) -> Result:
        try:
            function = find_function("local", job.function)
        except Invalid as error:
            return Result.of_error(error)
        with self._running_jobs.track(job) as running:
            context = self._build_context(JobInfo(job.jid), running)
            result = _refusal(context, job) or function.execute(context, job.args, job.kwargs)
        return KILLED if running.signal else context.conclude(result)


def _refusal(context: MinionContext, job: Job) -> Result | None:
    try:
        context.permit(find_function("local", job.function), job.args, job.kwargs)
    except (Invalid, Refused, ValueError) as error:
        return Result.of_error(error)
    return None
