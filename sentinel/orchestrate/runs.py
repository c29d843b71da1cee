"""The stored record of each run. A run has the id of the job that started it."""

import time
from contextlib import closing
from typing import Literal

import msgspec

from sentinel.control.eventlog import log
from sentinel.control.jobs import outbox
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import NoAnswer, brief
from sentinel.model.events import Cause
from sentinel.model.limits import TriggerEvidence
from sentinel.model.names import MASTER, derive_id
from sentinel.model.values import Data, to_json
from sentinel.orchestrate.definition.plan import Plan
from sentinel.orchestrate.definition.rendered_steps import RenderedStep, plan_of
from sentinel.orchestrate.definition.wave_pace import Pace

#: Notified when a run starts.
TOPIC = "runs"
_START_SECONDS = 5

RunState = Literal["running", "ok", "failed", "cancelled"]
StepState = Literal["pending", "running", "ok", "failed", "skipped", "cancelled"]
Ending = tuple[StepState, str]
MemberState = Literal[
    "pending", "updating", "updated", "skipped", "untouched", "rolling back", "rolled back", "stuck"
]


class Outcome(msgspec.Struct, array_like=True):
    jid: str
    status: str


class Progress(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The stored state of a step, or of its undo."""

    state: StepState = "pending"
    reason: str = ""
    started: float | None = None
    ended: float | None = None
    attempts: int = 0
    #: When the attempt times out, or when the rest before the next one ends.
    due: float | None = None
    resting: bool = False
    #: Whether the step's job waits for approval. That time does not count against its timeout.
    held: bool = False
    approval: str | None = None
    #: The job that is awaited, and how many have been sent.
    jid: str | None = None
    jobs: int = 0
    #: The minions that this attempt has yet to reach, and how many it takes at a time.
    later: list[str] = []
    width: int = 0
    outcomes: dict[str, Outcome] = {}
    #: The log's end when the step started, and how far a `wait_for` has read.
    position: int = 0
    looked: int = 0
    #: The ids of the awaited events that have come.
    events: dict[str, str] = {}
    wave: "WaveProgress | None" = None


class Member(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The stored state of one member of a wave."""

    groups: list[str]
    state: MemberState = "pending"
    batch: int = 0
    canary: bool = False
    #: Whether the member counts against the failure budget.
    failed: bool = False
    reason: str = ""
    drained: bool = False
    #: The phases that are left, and the action that it has come to in the first.
    route: list[str] = []
    index: int = 0
    progress: Progress = msgspec.field(default_factory=Progress)
    #: By action, the job and the minion whose return it is.
    results: dict[str, tuple[str, str]] = {}
    #: In a reboot: the id of the boot before it, the jobs so far, and when it must be over.
    boot: str = ""
    boot_jobs: int = 0
    boot_due: float = 0


class WaveProgress(msgspec.Struct, kw_only=True, omit_defaults=True):
    pace: Pace
    members: dict[str, Member]
    #: The number of the batch under way, and which of the sizes it has.
    batch: int = 0
    stage: int = 0
    #: Why the wave has stopped, if it has.
    halted: str = ""
    waiting: str = ""
    #: How far the log has been searched for alarms.
    looked: int = 0


class ClockReading(msgspec.Struct, array_like=True):
    boot: str
    uptime: float
    wall: float


class Run(msgspec.Struct, kw_only=True):
    """The stored state of a run."""

    id: str
    name: str
    cause: Cause
    inputs: Data
    requester: str = ""
    #: The requester's roles, by which each step is authorised.
    roles: tuple[str, ...] = ()
    #: How old its event was when the rule fired, and what the guards know of the rule's events.
    age: float = 0
    evidence: TriggerEvidence | None = None
    #: The file as it was at the start, so that an edit cannot change a run under way.
    source: str = ""
    file: str = ""
    fixed: list[RenderedStep] = []
    #: Inputs of the type `target` that no event supplied, and so may name many minions.
    targets: list[str] = []
    state: RunState = "running"
    reason: str = ""
    cancelling: bool = False
    paused: bool = False
    #: How often it has been paused.
    pauses: int = 0
    started: float = 0
    ended: float | None = None
    position: int = 0
    steps: dict[str, Progress] = {}
    undos: dict[str, Progress] = {}
    #: The steps that have ended, in that order.
    finished: list[str] = []
    #: Taken when the run was last saved.
    clock: ClockReading | None = None

    def plan(self) -> Plan:
        from sentinel.orchestrate.definition.playbook import compile_playbook

        return compile_playbook(self.source, self.file).plan if self.source else plan_of(self.fixed)


_decode = msgspec.json.Decoder(Run).decode


def exists(db: Reader, id: str) -> bool:
    return bool(db.query("SELECT 1 FROM runs WHERE id = ?", id))


def get(db: Reader, id: str) -> Run:
    if not (body := scalar(db, "SELECT body FROM runs WHERE id = ?", id)):
        raise NoAnswer(f"there is no run {brief(id)}", hint="`sentinel playbook list` shows them")
    return _decode(body)


def await_start(store: Store, id: str) -> None:
    """A run's id is known as soon as its job is queued. Wait a little for that job to start it."""
    deadline = time.monotonic() + _START_SECONDS
    with closing(log.Follower(store, log.head(store))) as follower:
        while outbox.states(store, id).get(MASTER) == "queued" and time.monotonic() < deadline:
            follower.take(deadline - time.monotonic())


def open_ids(db: Reader) -> list[str]:
    return [
        id for (id,) in db.query("SELECT id FROM runs WHERE state = 'running' ORDER BY started")
    ]


def count_open(db: Reader) -> int:
    return int(scalar(db, "SELECT COUNT(*) FROM runs WHERE state = 'running'", default=0))


def latest(db: Reader, limit: int) -> list[Run]:
    """The newest runs, with the unfinished ones first."""
    sql = "SELECT body FROM runs ORDER BY state != 'running', started DESC LIMIT ?"
    return [_decode(body) for (body,) in db.query(sql, limit)]


def save(tx: Transaction, run: Run) -> None:
    tx.upsert("runs", {"id": run.id}, state=run.state, started=run.started, body=to_json(run))


def announce(tx: Transaction, run: Run, what: str, *, key: str = "", **data: object) -> None:
    """`key` tells apart the events that share a tag."""
    tag = f"sentinel/playbook/{run.id}/{what}"
    payload = {"run": run.id, "playbook": run.name, "rule": run.cause.rule, **data}
    log.emit(tx, tag, payload, run.cause, id=derive_id(tag + key))


def begin(tx: Transaction, run: Run) -> None:
    run.started, run.position = time.time(), log.head(tx)
    run.steps = {name: Progress() for name in run.plan()}
    save(tx, run)
    announce(tx, run, "started", inputs=run.inputs)
    tx.notify(TOPIC)


def cancel(tx: Transaction, id: str) -> None:
    if (run := get(tx, id)).state == "running" and not run.cancelling:
        run.cancelling = True
        save(tx, run)
        announce(tx, run, "cancelling")


def require_open(run: Run) -> None:
    if run.state != "running":
        raise NoAnswer(f"run {run.id} has ended already ({run.state})")


def set_paused(tx: Transaction, run: Run, paused: bool) -> None:
    require_open(run)
    if run.cancelling:
        raise NoAnswer(f"run {run.id} is being cancelled")
    if not (paused or run.paused):
        raise NoAnswer(f"run {run.id} is not paused")
    if run.paused != paused:
        run.paused, run.pauses = paused, run.pauses + paused
        save(tx, run)
        announce(tx, run, "paused" if paused else "resumed", key=str(run.pauses))


def prune(store: Store, oldest: float) -> None:
    delete_in_batches(store, "runs", "id", "state != 'running' AND started < ?", oldest)
