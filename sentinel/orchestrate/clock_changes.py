"""Keeps a run's timeouts, pauses and soaks at their length when the wall clock is stepped.

Deadlines are stored by the wall clock, so that they outlast a reboot and move to another master. A
run also stores the time since boot, which nobody can set, to detect a step.
"""

from sentinel.control.guards import approvals
from sentinel.core.store.database import Transaction
from sentinel.orchestrate.runs import ClockReading, Run

#: A smaller difference is the ordinary correction of a clock's drift.
SMALLEST_STEP = 0.5


def correct(tx: Transaction, run: Run, current: ClockReading) -> None:
    """Moves the run's deadlines by as much as the clock has been stepped since its last reading."""
    last = run.clock
    if last and last.boot == current.boot:
        step = (current.wall - last.wall) - (current.uptime - last.uptime)
        if abs(step) < SMALLEST_STEP:
            return
    else:
        # Across a reboot, a step can be detected only if the clock has gone backwards.
        step = min(0.0, current.wall - last.wall) if last else 0.0
    run.clock = current
    if step:
        _move_deadlines(tx, run, step)


def _move_deadlines(tx: Transaction, run: Run, step: float) -> None:
    # A wave that has ended may still be rolling back.
    waves = (each.wave for each in run.steps.values() if each.wave)
    members = [each for wave in waves for each in wave.members.values() if each.route]
    for member in members:
        member.boot_due = member.boot_due and member.boot_due + step
    for progress in (*run.steps.values(), *run.undos.values(), *(m.progress for m in members)):
        if progress.ended is not None:
            continue
        progress.started = progress.started and progress.started + step
        progress.due = progress.due and progress.due + step
        approval = approvals.find(tx, progress.approval) if progress.approval else None
        if approval and approval.state == "pending":
            approval.expires += step
            approvals.save(tx, approval)
