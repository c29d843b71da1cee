"""Runs one member of a wave through its phases: the change, or its rollback."""

from collections.abc import Callable

from sentinel.control.eventlog import log
from sentinel.control.jobs import outbox
from sentinel.core.store.connection import StoreError
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data, normalise
from sentinel.orchestrate import runs
from sentinel.orchestrate.call_step import GRACE, UNDO, CallRunner
from sentinel.orchestrate.definition.plan import Action, Call, Wave
from sentinel.orchestrate.rendering import NotRendered
from sentinel.orchestrate.run_transaction import RunTransaction
from sentinel.orchestrate.runs import Ending, MemberState, Progress, WaveProgress
from sentinel.orchestrate.waves.members import release_claim
from sentinel.orchestrate.waves.reboot import reboot


class MemberRollout:
    def __init__(
        self, run_tx: RunTransaction, step: str, plan: Wave, wave: WaveProgress, name: str
    ) -> None:
        self._run_tx, self._step, self._plan, self._wave = run_tx, step, plan, wave
        self._name, self._member = name, wave.members[name]

    def _with_own_variables(self, variables: Data) -> Data:
        master = self._run_tx.master
        results = {
            action: outbox.returns(master.store, jid, [minion]).get(minion, {}).get("return")
            for action, (jid, minion) in self._member.results.items()
        }
        labels = master.submitter.fleet.labels_of(self._name)
        return {**variables, "member": self._name, "labels": labels, "results": results}

    def _holds(self, condition: Callable[[Data], bool]) -> bool:
        """Evaluate the condition of the action, or of the end of the phase, that is next."""
        member = self._member
        key = self._step, self._name, member.state, member.route[0], member.index
        return self._run_tx.render(key, lambda each: condition(self._with_own_variables(each)))

    def _start_route(self, state: MemberState, route: list[str]) -> None:
        # To drain every member at once would be an outage.
        left_out = ("drain", "return", "soak", "recheck") if self._wave.pace.emergency else ()
        self._member.state = state
        self._member.route = [phase for phase in route if phase not in left_out]
        self._go_to_action(0)

    def begin(self) -> None:
        soak = ["soak", "recheck"] if self._wave.pace.soak else []
        self._start_route("updating", ["before", "drain", "do", "check", "return", *soak])

    def roll_back(self) -> None:
        drain = [] if self._member.drained else ["drain"]
        self._start_route("rolling back", [*drain, "undo", "check", "return"])

    def _go_to_action(self, index: int) -> None:
        member = self._member
        member.index, member.progress, member.boot_jobs = index, Progress(), 0

    def _finish(self, state: MemberState) -> None:
        member = self._member
        member.state, member.route = state, []
        self._go_to_action(0)
        if state != "stuck":
            release_claim(self._run_tx, self._name)
        data = {"step": self._step, "member": self._name, "state": state, "reason": member.reason}
        what = f"wave/{self._step}/member"
        runs.announce(self._run_tx.tx, self._run_tx.run, what, key=f"{self._name} {state}", **data)

    def advance(self, *, alarms_checked_until: float) -> None:
        """Advance the member as far as it can go now."""
        member = self._member
        ending: Ending | None
        while member.route:
            if member.route[0] == "soak" and not self._has_soaked(alarms_checked_until):
                return
            action = self._plan.action(member.route[0], member.index)
            try:
                if not action:
                    self._end_phase()
                    continue
                if not (ending := self._run_action(action)):
                    return
            except NotRendered:
                return
            except StoreError:
                raise
            except SentinelError as error:
                ending = "failed", str(error)
            if ending and ending[0] == "failed":
                self.fail(f"{action.name if action else 'only_if'}: {ending[1]}")
            else:
                self._go_to_action(member.index + 1)

    def _run_action(self, action: Action) -> Ending | None:
        member, phase = self._member, self._member.route[0]
        is_new = member.progress.state == "pending" and not member.boot_jobs
        if is_new and action.when and not self._holds(action.when):
            return "skipped", ""
        # These actions restore service, so no budget may hold them.
        restores = member.state == "rolling back" or phase in ("check", "return")
        suffix = UNDO if restores else ""
        key = f"{self._step} {self._name} {member.state} {phase} {action.name}{suffix}"
        if not (written := action.call):
            ending = reboot(self._run_tx, key, self._name, member, action.policy)
        else:
            call = Call(
                written.function, lambda each: written.request(self._with_own_variables(each))
            )
            runner = CallRunner(self._run_tx, key, call, action.policy, member.progress)
            if is_new:
                runner.start()
            ending = runner.poll()
        if ending and ending[0] == "ok":
            minion, outcome = min(member.progress.outcomes.items())
            member.results[action.name] = outcome.jid, minion
        return ending

    def _has_soaked(self, alarms_checked_until: float) -> bool:
        run_tx, progress = self._run_tx, self._member.progress
        if progress.started is None:
            progress.started, progress.position = run_tx.now, log.head(run_tx.tx)
            progress.due = run_tx.now + (self._wave.pace.soak or 0)
        if progress.started < run_tx.master.since:
            # An alarm may still be in the minion's spool.
            progress.due = max(progress.due or 0, run_tx.master.since + GRACE)
        return bool(self._wave.halted) or alarms_checked_until >= (progress.due or 0)

    def _end_phase(self) -> None:
        member, only_if = self._member, self._plan.only_if
        if member.route[0] == "before" and only_if and not self._holds(only_if):
            return self._finish("skipped")
        if (phase := member.route.pop(0)) == "drain":
            member.drained = True
        if member.route[:1] == ["return"]:
            member.drained = False
        self._go_to_action(0)
        if not member.route:
            is_in_service = phase == "return" or (phase == "check" and self._wave.pace.emergency)
            rollback_state: MemberState = "rolled back" if is_in_service else "stuck"
            self._finish("updated" if member.state == "updating" else rollback_state)
        return None

    def fail(self, why: str) -> None:
        member, wave, phase = self._member, self._wave, self._member.route[0]
        why = normalise(why.replace(f": {self._name}: ", ": ", 1))[:400]
        if member.state == "rolling back":
            member.reason = "; ".join(filter(None, [member.reason, f"then, rolling back, {why}"]))
            if phase == "drain" and member.failed:
                # It is broken already, so roll it back even though it could not be drained.
                return self._end_phase()
            return self._finish("stuck")
        member.failed, member.reason = True, why
        if phase == "before":
            self._finish("untouched")
        elif phase == "drain":
            self._start_route("rolling back", ["return"])
        elif self._plan.phases["undo"] and wave.pace.rollback != "none":
            self.roll_back()
        elif member.drained or wave.pace.emergency:
            self._finish("stuck")
        else:
            self._start_route("rolling back", ["drain"])
        return None
