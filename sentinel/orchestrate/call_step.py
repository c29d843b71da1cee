"""A step that calls a function: its attempts, batches and timeout."""

from sentinel.control.jobs import outbox
from sentinel.control.jobs.submit import Prepared
from sentinel.core.jobs.batches import batch_width
from sentinel.model.names import MASTER, derive_id
from sentinel.model.units import format_duration
from sentinel.model.values import Data
from sentinel.orchestrate.definition.plan import Call, Policy
from sentinel.orchestrate.run_transaction import RunTransaction, request_of
from sentinel.orchestrate.runs import Outcome, Progress, StepState

#: How long minions have to reconnect to a new master, and to answer for a job that was killed.
GRACE = 15.0
#: The suffix that turns a step's name into the key of its undo.
UNDO = " undo"


class CallRunner:
    """Sends a step's jobs and reads their returns. All of its state is in the stored `Progress`."""

    def __init__(
        self, run_tx: RunTransaction, key: str, call: Call, policy: Policy, progress: Progress
    ) -> None:
        self._run_tx, self._key, self._call = run_tx, key, call
        self._policy, self._progress = policy, progress
        self._timeout = policy.timeout or run_tx.master.job_ttl

    def start(self) -> None:
        self._send_batch(None, is_new_attempt=True)
        self._progress.state = "running"

    def _send_batch(self, remaining: list[str] | None, *, is_new_attempt: bool) -> None:
        """Send the job to the first of `remaining`, which is None until the target is resolved."""
        run_tx, progress, batch = self._run_tx, self._progress, self._policy.batch
        submitter = run_tx.master.submitter
        # The id is derived, so that a master restored from a backup sends no job twice.
        jid = derive_id(run_tx.run.id, self._key, str(progress.jobs))

        def prepare(variables: Data) -> tuple[Prepared, list[str], int]:
            request = request_of(run_tx.run, self._call, variables)
            minions = sorted(submitter.resolve(request) if remaining is None else remaining)
            width = progress.width
            if is_new_attempt:
                width = batch_width(batch, len(minions)) if batch else len(minions)
            prepared = run_tx.prepare(request, jid, minions[:width], undo=self._key.endswith(UNDO))
            return prepared, minions[width:], width

        prepared, progress.later, progress.width = run_tx.render(jid, prepare)
        progress.attempts, progress.resting = progress.attempts + is_new_attempt, False
        submitter.enqueue(run_tx.tx, prepared, ttl=self._policy.patience or self._timeout)
        run_tx.tx.flush()
        progress.jid, progress.jobs = jid, progress.jobs + 1
        progress.due = run_tx.now + self._timeout

    def cancel(self) -> None:
        """Kill the job, and wait a little for its return, since it may have to be undone."""
        progress = self._progress
        if not progress.reason:
            progress.reason, progress.due = "cancelled", self._run_tx.now
            if progress.jid:
                self._run_tx.kill(progress.jid)
                progress.due += GRACE

    def poll(self) -> tuple[StepState, str] | None:
        """Move on if possible. Return how the step ended, if it has."""
        run_tx, progress = self._run_tx, self._progress
        if progress.jid and not self._collect_returns(progress.jid):
            return None
        failed = [m for m, outcome in progress.outcomes.items() if outcome.status != "ok"]
        unexcused = set(failed) - set(self._policy.excused)
        is_failing = len(unexcused) > self._policy.allowed_failures
        if progress.reason and (is_failing or progress.later):
            return "cancelled", ""
        if not is_failing:
            if not progress.later:
                return "ok", ""
            self._send_batch(progress.later, is_new_attempt=False)
        elif progress.attempts >= self._policy.retry.attempts:
            return "failed", self._failure_reason(sorted(unexcused))
        elif not progress.resting:
            progress.resting, progress.due = True, run_tx.now + self._policy.retry.interval
        elif run_tx.now >= (progress.due or 0):
            self._send_batch([*failed, *progress.later], is_new_attempt=True)
        return None

    def _collect_returns(self, jid: str) -> bool:
        run_tx, progress = self._run_tx, self._progress
        if outbox.is_open(run_tx.tx, jid):
            was_held, progress.held = progress.held, outbox.is_held(run_tx.tx, jid)
            if was_held or progress.held:
                progress.due = run_tx.now + self._timeout
            if (due := progress.due or 0) - self._timeout < run_tx.master.since:
                due = progress.due = max(due, run_tx.master.since + GRACE)
            if run_tx.now < due:
                return False
            run_tx.kill(jid)
        for minion, state in outbox.states(run_tx.tx, jid).items():
            progress.outcomes[minion] = Outcome(
                jid, "no_response" if state in outbox.OPEN else state
            )
        progress.jid, progress.held = None, False
        return True

    def _failure_reason(self, failed: list[str]) -> str:
        outcome = self._progress.outcomes[first := failed[0]]
        if outcome.status == "no_response":
            detail = f"no return within {format_duration(self._timeout)}"
        else:
            returns_by_kind = (
                outbox.returns(self._run_tx.tx, outcome.jid, [first], kind)
                for kind in ("ret", "expired")
            )
            data = next(filter(None, returns_by_kind), {}).get(first)
            detail = outcome.status
            if data:
                detail = _short_reason(data["return"]) or f"exit code {data['retcode']}"
        others = f" and {len(failed) - 1} more" if failed[1:] else ""
        return detail if first == MASTER else f"{first}{others}: {detail}"


def _short_reason(value: object) -> str:
    if isinstance(value, dict):
        comments = (
            e.get("comment")
            for e in value.values()
            if isinstance(e, dict) and e.get("result") is False
        )
        value = next(comments, value.get("reason") or value.get("stderr") or "")
    return str(value)[:300]
