"""A step that calls a function: its attempts, batches and timeout."""

from sentinel.control.jobs import outbox
from sentinel.core.jobs.batches import batch_width
from sentinel.model.names import MASTER, derive_id
from sentinel.model.units import format_duration
from sentinel.orchestrate.plan import Call, Policy
from sentinel.orchestrate.run_transaction import RunTransaction, request_of
from sentinel.orchestrate.runs import Outcome, Progress, StepState

#: How long minions have to reconnect to a new master, and to answer for a job that was killed.
GRACE = 15.0
#: Follows a step's name in the key of its undo.
UNDO = " undo"


class CallRunner:
    def __init__(
        self, turn: RunTransaction, key: str, call: Call, policy: Policy, progress: Progress
    ) -> None:
        self._turn, self._key, self._call = turn, key, call
        self._policy, self._progress = policy, progress
        self._timeout = policy.timeout or turn.terms.job_ttl

    def start(self) -> None:
        turn = self._turn
        self._attempt(
            turn.terms.submitter.resolve(request_of(turn.run, self._call, turn.variables))
        )

    def _attempt(self, minions: list[str]) -> None:
        progress, batch = self._progress, self._policy.batch
        progress.attempts += 1
        progress.resting, progress.later = False, sorted(minions)
        progress.width = batch_width(batch, len(minions)) if batch else len(minions)
        self._send_batch()

    def _send_batch(self) -> None:
        turn, progress = self._turn, self._progress
        # Derived, so that a master that is put back to a copy asks for nothing twice.
        jid = derive_id(turn.run.id, self._key, str(progress.jobs))
        request = request_of(turn.run, self._call, turn.variables)
        ttl = self._policy.patience or self._timeout
        turn.send(
            request, jid, progress.later[: progress.width], ttl, undo=self._key.endswith(UNDO)
        )
        turn.tx.flush()
        progress.later, progress.jobs = progress.later[progress.width :], progress.jobs + 1
        progress.jid, progress.due = jid, turn.now + self._timeout

    def cancel(self) -> None:
        """A job that is under way is waited for a little, since it may have to be undone."""
        progress = self._progress
        if not progress.reason:
            progress.reason, progress.due = "cancelled", self._turn.now
            if progress.jid:
                self._turn.kill(progress.jid)
                progress.due += GRACE

    def look(self) -> tuple[StepState, str] | None:
        """How it ended, if it has."""
        turn, progress = self._turn, self._progress
        if progress.jid and not self._take_returns(progress.jid):
            return None
        failed = [m for m, outcome in progress.outcomes.items() if outcome.status != "ok"]
        counted = set(failed) - set(self._policy.excused)
        is_failing = len(counted) > self._policy.allowed_failures
        if progress.reason and (is_failing or progress.later):
            return "cancelled", ""
        if not is_failing:
            if not progress.later:
                return "ok", ""
            self._send_batch()
        elif progress.attempts >= self._policy.retry.attempts:
            return "failed", self._explain(sorted(counted))
        elif not progress.resting:
            progress.resting, progress.due = True, turn.now + self._policy.retry.interval
        elif turn.now >= (progress.due or 0):
            self._attempt([*failed, *progress.later])
        return None

    def _take_returns(self, jid: str) -> bool:
        turn, progress = self._turn, self._progress
        if outbox.is_open(turn.tx, jid):
            was_held, progress.held = progress.held, outbox.is_held(turn.tx, jid)
            if was_held or progress.held:
                progress.due = turn.now + self._timeout
            if (due := progress.due or 0) - self._timeout < turn.terms.since:
                due = progress.due = max(due, turn.terms.since + GRACE)
            if turn.now < due:
                return False
            turn.kill(jid)
        for minion, state in outbox.states(turn.tx, jid).items():
            progress.outcomes[minion] = Outcome(
                jid, "no_response" if state in outbox.OPEN else state
            )
        progress.jid, progress.held = None, False
        return True

    def _explain(self, failed: list[str]) -> str:
        outcome = self._progress.outcomes[first := failed[0]]
        if outcome.status == "no_response":
            detail = f"no return within {format_duration(self._timeout)}"
        else:
            found = (
                outbox.returns(self._turn.tx, outcome.jid, [first], how)
                for how in ("ret", "expired")
            )
            data = next(filter(None, found), {}).get(first)
            detail = (
                (_gist(data["return"]) or f"exit code {data['retcode']}")
                if data
                else outcome.status
            )
        others = f" and {len(failed) - 1} more" if failed[1:] else ""
        return detail if first == MASTER else f"{first}{others}: {detail}"


def _gist(value: object) -> str:
    if isinstance(value, dict):
        comments = (
            e.get("comment")
            for e in value.values()
            if isinstance(e, dict) and e.get("result") is False
        )
        value = next(comments, value.get("reason") or value.get("stderr") or "")
    return str(value)[:300]
