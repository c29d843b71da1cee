"""Restarts a host, and waits until its minion answers from a new boot."""

from sentinel.control.jobs import outbox
from sentinel.model.jobs import Request
from sentinel.model.units import format_duration
from sentinel.orchestrate.call_step import GRACE, CallRunner
from sentinel.orchestrate.definition.plan import Call, Policy
from sentinel.orchestrate.run_transaction import RunTransaction
from sentinel.orchestrate.runs import Ending, Member, Progress

_POLL_SECONDS = 2.0
#: The host may go down before it can answer.
_UNDER_WAY = ("ok", "interrupted", "no_response")


def _call(function: str, minion: str) -> Call:
    return Call(function, lambda _: Request("local", function, [], {}, [minion], "list"))


def reboot(
    run_tx: RunTransaction, key: str, name: str, member: Member, policy: Policy
) -> Ending | None:
    """Job 0 reads the boot's id, job 1 reboots, and each one after that reads the id again."""
    timeout = policy.timeout or run_tx.master.job_ttl
    while True:
        progress, number = member.progress, member.boot_jobs
        call = _call("system.reboot" if number == 1 else "system.boot_id", name)
        job_timeout = max(member.boot_due - run_tx.now, GRACE) if number > 1 else timeout
        runner = CallRunner(run_tx, f"{number} {key}", call, Policy(timeout=job_timeout), progress)
        if progress.state == "pending":
            # Wait for the next poll, unless it is so far off that the clock must have gone back.
            if run_tx.now < (progress.due or 0) <= run_tx.now + _POLL_SECONDS:
                return None
            runner.start()
        if not (ending := runner.poll()):
            return None
        outcome = progress.outcomes[name]
        if number == 1:
            if outcome.status not in _UNDER_WAY:
                return ending
            member.boot_due = run_tx.now + (0 if outcome.status == "no_response" else timeout)
        elif ending[0] == "ok":
            boot = str(outbox.returns(run_tx.tx, outcome.jid, [name]).get(name, {}).get("return"))
            if number and boot[:100] != member.boot:
                return ending
            member.boot = boot[:100]
        elif not number:
            return ending
        if number > 1 and run_tx.now >= max(member.boot_due, run_tx.master.since + GRACE):
            return "failed", f"it did not come back from a reboot within {format_duration(timeout)}"
        member.boot_jobs += 1
        member.progress = Progress(due=run_tx.now + (_POLL_SECONDS if number > 1 else 0))
