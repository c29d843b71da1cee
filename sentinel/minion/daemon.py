"""Wires a minion together."""

import logging
import os
import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from sentinel import __version__
from sentinel.beacons.supervisor import BeaconSupervisor
from sentinel.bus.fileserver import cache
from sentinel.core import spool
from sentinel.core.backoff import Backoff
from sentinel.core.config.guard_reloader import GuardReloader
from sentinel.core.config.settings import MinionConfig
from sentinel.core.config.unused_settings import ignored_settings
from sentinel.core.files import locked
from sentinel.core.jobs.worker_pool import WorkerPool
from sentinel.core.store.connection import StoreError
from sentinel.core.store.database import Store
from sentinel.core.store.recovery import salvage
from sentinel.core.store.schema import store_file
from sentinel.core.store.upgrade import open_upgraded
from sentinel.core.wakeup import Wakeup
from sentinel.core.workers import STOP_GRACE, Workers
from sentinel.minion import job_inbox
from sentinel.minion.evidence_uploader import EvidenceUploader
from sentinel.minion.job_runner import JobRunner
from sentinel.minion.lease_expiry import LeaseExpiry
from sentinel.minion.login_report import LoginReport
from sentinel.minion.request_channel import RequestChannel
from sentinel.minion.restore_detector import RestoreDetector
from sentinel.minion.rule_set_store import RuleSetStore
from sentinel.minion.schedule.scheduler import Scheduler
from sentinel.minion.services import MinionServices, wakeup_path
from sentinel.minion.uplink import Uplink
from sentinel.model.errors import Invalid, Refused, SentinelError, explain
from sentinel.model.problems import TRANSIENT_GRACE, by_file
from sentinel.model.values import normalise
from sentinel.plugin.functions import Effect

log = logging.getLogger(__name__)

#: Containment has a lane of its own, so it never waits behind a long job, and stays in order.
_THREADS: dict[Effect, int] = {"contains": 1, "reads": 16, "changes": 16}
_PRUNE_INTERVAL = 5.0
_HEALTH_INTERVAL = 10.0
_ASKING_PATIENCE = 30.0


@contextmanager
def running_minion(config: MinionConfig) -> Iterator[MinionServices]:
    parts, workers = MinionServices(config), Workers()
    guards = GuardReloader(config.settings, config.paths.config, "minion")
    with ExitStack() as stack:
        stack.enter_context(locked(config.paths.state, timeout=3, holder="a minion"))
        parts.store, damaged = _open_store(config)
        store = stack.enter_context(closing(parts.store))
        parts.line = RequestChannel(parts, workers.stopping)
        jobs = job_inbox.JobInbox(store, parts.spool)
        working = JobRunner(parts, workers, jobs)
        lanes = {
            effect: WorkerPool(
                f"jobs that {effect}",
                width,
                workers,
                partial(jobs.waiting, effect),
                working.run_delivered,
            )
            for effect, width in _THREADS.items()
        }
        wakeup, beacons = (
            Wakeup(wakeup_path(config)),
            BeaconSupervisor(store, parts.spool, config.id, config.paths.config),
        )
        amnesia, courier = RestoreDetector(parts, jobs), EvidenceUploader(parts, workers.stopping)
        orders = RuleSetStore(parts, workers, jobs, amnesia)
        logins = LoginReport(store, parts.spool, config.id)
        uplink = Uplink(parts, jobs, amnesia, orders, wakeup, workers.stopping)
        store.listen(spool.TOPIC, lambda _: wakeup.signal())

        def go_on_duty() -> None:
            """May wait for disk space, which the watch on leases must not."""
            if damaged:
                log.error(
                    "the store was damaged; what could be read is kept, and the file is %s", damaged
                )
                parts.spool.announce("damaged", {"file": normalise(str(damaged))})
                amnesia.note("its store was damaged")
            amnesia.check_stamp()
            jobs.recover()
            orders.load()
            beacons.load()
            _check_health(parts, workers)
            parts.spool.announce("start", {"version": __version__})

        def wake_lanes(effects: Container[str] | None) -> None:
            for effect, lane in lanes.items():
                if effects is None or effect in effects:
                    lane.wake()

        def start_scheduler() -> None:
            scheduler = Scheduler(
                store, parts.spool, config.id, config.paths.config, workers, working.run_scheduled
            )
            workers.repeat("schedule", scheduler.step, scheduler.wake)

        def reload_guards() -> None:
            if guards.reload_if_changed():
                parts.report_problems("settings", guards.problems)

        def serve() -> None:
            if workers.persist("starting", go_on_duty):
                store.listen(job_inbox.TOPIC, wake_lanes)
                wake_lanes(("contains", "reads"))
                workers.every("beacon files", beacons.pause, beacons.reload_if_changed)
                if not config.proxy:
                    workers.every("logins", lambda: logins.pause, logins.step)
                    workers.every("settings files", guards.pause, reload_guards)
                workers.repeat("uplink", uplink.step, wakeup.signal)
                workers.repeat("evidence", courier.step, courier.wake)
                # A snapshot keeps the stamp, so only a master can tell that these have run before.
                uplink.has_asked.wait(_ASKING_PATIENCE)
                working.is_briefed.set()
                wake_lanes(None)
                workers.persist("rules", orders.go_on_duty)
                workers.persist("schedule", start_scheduler)
                _follow_pillar(parts, workers, uplink, working)

        stack.callback(lambda: _drain(list(lanes.values())))
        stack.callback(working.is_briefed.set)
        stack.callback(beacons.stop)
        stack.callback(workers.stop)
        watch = LeaseExpiry(parts, workers)
        workers.repeat("leases", watch.step, watch.wake)
        workers.every("housekeeping", _PRUNE_INTERVAL, partial(_prune, parts, jobs))
        workers.every("health", _HEALTH_INTERVAL, partial(_check_health, parts, workers))
        workers.once("starting", serve)
        yield parts


def _open_store(config: MinionConfig) -> tuple[Store, Path | None]:
    """Also where a damaged file was put. While it fails, each attempt ends the due leases."""
    file = store_file(config.paths)
    try:
        damaged = salvage(file)
        return open_upgraded(file, "minion"), damaged
    except StoreError:
        parts = MinionServices(config, only_leases=True)
        with suppress(SentinelError, OSError), closing(parts.store):
            parts.leases.reap()
        raise


def _drain(lanes: list[WorkerPool[job_inbox.QueuedJob]]) -> None:
    deadline = time.monotonic() + STOP_GRACE
    for lane in lanes:
        lane.drain(deadline)


def _follow_pillar(
    parts: MinionServices, workers: Workers, uplink: Uplink, working: JobRunner
) -> None:
    """The beacons, the schedule and the Mine share one rendering of pillar."""
    settings = parts.config.settings
    remote = settings.file_client == "remote"
    interval = settings.mine_interval * 60
    backoff = Backoff(5, min(interval, 600))

    def refresh() -> None:
        errors: list[SentinelError] = []
        if remote:
            uplink.has_connected.wait()
        if not workers.stopping.is_set():
            first = "saltutil.refresh_grains" if parts.config.proxy else "saltutil.refresh_pillar"
            for function in [first, *["mine.update"] * remote]:
                try:
                    with working.upkeep_context() as context:
                        context.call(function)
                except (Invalid, Refused) as error:
                    log.error("%s: %s", function, error)
                    errors.append(error.within(function))
                except (SentinelError, OSError) as error:
                    if not parts.config.proxy:
                        raise
                    # Its target is away, and is not to be asked every two seconds.
                    log.warning("%s: %s: %s", parts.config.id, function, explain(error))
                    workers.stopping.wait(parts.config.proxy.watch_interval)
                    return
            cache.prune(parts.cache_dir / "files")
            parts.report_problems("pillar", by_file(errors, grace=TRANSIENT_GRACE))
        # After an error it tries again sooner, so that the problem ends soon after it is mended.
        if not errors:
            backoff.reset()
        workers.stopping.wait(backoff.next_delay() if errors else interval)

    workers.repeat("pillar", refresh, uplink.has_connected.set)


def _check_health(parts: MinionServices, workers: Workers) -> None:
    folder = parts.config.paths.config
    errors = list(ignored_settings(folder, "minion"))
    if os.path.lexists(folder / "policy"):
        from sentinel.minion.policy import policy_errors

        errors += policy_errors(folder)
    parts.report_problems("settings", by_file(errors))
    parts.report_problems("threads", workers.problems())


def _prune(parts: MinionServices, jobs: job_inbox.JobInbox) -> None:
    settings = parts.config.settings
    parts.spool.prune(settings.spool_keep)
    # A job's id must outlast every event that could cause it again.
    jobs.prune(time.time() - max(settings.keep_jobs_seconds, settings.spool_keep * 2))
    parts.leases.prune()
    parts.spool.keep_reserve()
