"""Every route under /api/v1. Each is an operation of the master, so one gate judges them all."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from sentinel.master.operations import audit
from sentinel.master.operations.arguments import (
    Limit,
    NoArguments,
    Position,
    Reason,
    Text,
)
from sentinel.master.operations.keys import Match
from sentinel.master.operations.table import OPERATIONS
from sentinel.model.errors import Invalid, NoAnswer, brief, error_for
from sentinel.model.jobs import EXIT_STATUS, Client
from sentinel.model.keys import KeyAct
from sentinel.model.values import Data
from sentinel.remote import shapes

#: Performs the route's operation with these arguments.
Perform = Callable[..., Iterator[Any]]


class Route(NamedTuple):
    method: Literal["GET", "POST", "DELETE"]
    path: str
    summary: str
    operation: str
    returns: Any = Data
    #: Turns the route's own arguments into a call of the operation, and its replies into the
    #: answer. Without one, the route has the operation's arguments and replies.
    adapt: Callable[[Perform, Any], Any] | None = None
    status: int = 200
    #: For a route with its own handler, and no operation's arguments.
    own_arguments: type[msgspec.Struct] | None = None

    @property
    def arguments(self) -> Any:
        if self.adapt:
            return self.adapt.__annotations__["asked"]
        usual = OPERATIONS[self.operation].arguments if self.operation else NoArguments
        return self.own_arguments or usual

    @property
    def is_paged(self) -> bool:
        return "cursor" in self.arguments.__struct_fields__


get, post, delete = partial(Route, "GET"), partial(Route, "POST"), partial(Route, "DELETE")


class NewEvent(msgspec.Struct):
    tag: Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]
    data: Data = {}


def _fire(perform: Perform, asked: NewEvent) -> Data:
    return {"id": next(perform(events=[(asked.tag, asked.data)]))[0]}


class NewJob(msgspec.Struct):
    function: Text
    target: str | list[str] | None = None
    target_type: Text = "glob"
    client: Client = "local"
    args: list[Any] = []
    kwargs: Data = {}
    reason: Reason = ""
    timeout: Annotated[float, msgspec.Meta(gt=0, le=300)] = 30
    queue: bool = False
    wait: bool = True


def _run(perform: Perform, asked: NewJob) -> Data:
    if asked.client == "local" and not asked.target:
        raise Invalid("a job for minions needs a `target`")
    started, *returns = perform(**msgspec.structs.asdict(asked))
    return {**started, "returns": returns}


def _runner(perform: Perform, function: str, *args: Any, **options: Any) -> Any:
    _, reply = perform(client="runner", function=function, args=args, timeout=30, **options)
    if isinstance(reply["return"], str) and (status := EXIT_STATUS[reply["status"]]):
        raise error_for(status)(reply["return"])
    return reply["return"]


class NewRun(msgspec.Struct):
    playbook: Text
    inputs: Data = {}
    reason: Reason = ""


def _start_run(perform: Perform, asked: NewRun) -> Data:
    # So that a wrong name or input is told here.
    _runner(perform, "playbook.plan", asked.playbook, kwargs=asked.inputs)
    job = {"function": "playbook.run", "args": [asked.playbook], "kwargs": asked.inputs}
    (started,) = perform(client="runner", **job, reason=asked.reason, wait=False)
    return {"id": started["jid"]}


class WithReason(msgspec.Struct):
    id: Text
    reason: Reason = ""


def _cancel_run(perform: Perform, asked: WithReason) -> Data:
    return {"cancelled": _runner(perform, "playbook.cancel", asked.id, reason=asked.reason)}


def _pause_run(perform: Perform, asked: WithReason) -> Data:
    return {"open": _runner(perform, "playbook.pause", asked.id, reason=asked.reason)}


class Resumption(WithReason):
    #: Only if the run's `pauses` is still this.
    if_pauses: Annotated[int, msgspec.Meta(ge=0, le=1 << 31)] | None = None


def _resume_run(perform: Perform, asked: Resumption) -> Data:
    options = {"reason": asked.reason, "kwargs": {"if_pauses": asked.if_pauses}}
    return {"open": _runner(perform, "playbook.resume", asked.id, **options)}


def _kill(perform: Perform, asked: WithReason) -> Data:
    return {"minions": _runner(perform, "jobs.kill", asked.id, reason=asked.reason)}


class Vote(WithReason):
    #: Only if the approval's `jobs` are still these.
    if_jobs: list[Text] | None = None


def _vote(perform: Perform, asked: Vote, *, grants: bool) -> Any:
    return next(perform(grants=grants, ids=[asked.id], reason=asked.reason, if_jobs=asked.if_jobs))


def _grant(perform: Perform, asked: Vote) -> Any:
    return _vote(perform, asked, grants=True)


def _deny(perform: Perform, asked: Vote) -> Any:
    return _vote(perform, asked, grants=False)


class KeyChange(msgspec.Struct):
    #: Not a minion's id, under which a stranger may have offered another key.
    fingerprint: Text
    act: KeyAct
    #: Only if the key is still in this state.
    if_state: Text | None = None


def _change_key(perform: Perform, asked: KeyChange) -> Any:
    keys = {"fingerprints": [asked.fingerprint], "if_state": asked.if_state}
    if not (changed := list(perform(act=asked.act, **keys))):
        raise NoAnswer(f"no key has the fingerprint {brief(asked.fingerprint)}")
    return {**changed[0], "state": asked.act.removesuffix("e") + "ed"}


class AuditSearch(msgspec.Struct):
    kind: Text = "*"
    user: Text | None = None
    rule: Text | None = None
    job: Text | None = None
    limit: Limit = 50
    cursor: Position = audit.Search().before


def _audit(perform: Perform, asked: AuditSearch) -> Data:
    fields = msgspec.structs.asdict(asked)
    entries = list(perform(before=fields.pop("cursor"), **fields))
    return {"items": entries, "next": entries[-1]["seq"] if len(entries) == asked.limit else None}


class NewDrill(msgspec.Struct):
    kind: Literal["ssh", "privilege", "file"]
    minion: Text | None = None


def _keys(perform: Perform, asked: Match) -> Any:
    return next(perform(pattern=asked.pattern))["keys"]


ROUTES = [
    get("status", "How the master, its minions and its forwarders are doing", "health"),
    get("activity", "Counts by hour and by rule", "activity"),
    get("events", "Search events, the newest first", "event.search", list[shapes.Event]),
    post("events", "Add an event", "event.fire", shapes.Stored, _fire, 201),
    get("events/{id}", "One event", "event.get", shapes.Event),
    get("explain/{id}", "The chain behind an event, job, run or lease", "explain"),
    get("incidents", "What rules decided on", "incident.list", list[shapes.Incident]),
    get("incidents/{id}", "One incident's timeline", "incident.get", shapes.IncidentDetail),
    get("jobs", "The newest jobs", "job.list", list[shapes.Job]),
    post("jobs", "Run a function", "job.run", shapes.Started, _run, 201),
    get("jobs/{id}", "One job, with its returns", "job.get", shapes.Job),
    post("jobs/{id}/kill", "Stop a job", "job.run", Data, _kill),
    get("minions", "Accepted minions", "minion.list", list[shapes.Minion]),
    get("keys", "Minions' keys", "key.list", list[shapes.Key], _keys),
    post("keys/{fingerprint}/{act}", "Change a key", "key.change", shapes.Key, _change_key),
    get("rules", "The rules in force", "rule.list", list[shapes.Rule]),
    get("rules/{name}/replay", "What a rule would have done", "rule.replay"),
    post("pause", "Stop automatic response, or one rule", "rules.pause"),
    post("resume", "End a pause", "rules.resume"),
    get("silences", "Silences", "silence.list", list[Data]),
    post("silences", "Keep rules from acting for a time", "silence.add", status=201),
    delete("silences/{id}", "End a silence", "silence.end"),
    get("compliance/hosts", "Each host's counts", "compliance.hosts", list[Data]),
    get("compliance/hosts/{id}", "One host's controls and history", "compliance.host"),
    get("compliance/controls", "Each control's counts", "compliance.controls", list[Data]),
    get("compliance/waivers", "Waivers in force", "waiver.list", list[Data]),
    post("compliance/waivers", "Waive a control for a time", "waiver.add", status=201),
    post("compliance/waivers/{id}/end", "End a waiver early", "waiver.end"),
    get("leases", "Containment in force", "lease.list", list[shapes.Lease]),
    post("leases/{id}/release", "End a lease now", "lease.release", shapes.Lease),
    post("leases/{id}/extend", "Add time to a lease", "lease.extend", shapes.Lease),
    get("approvals", "Actions that wait for a person", "approval.list", list[shapes.Approval]),
    post("approvals/{id}/grant", "Let them run", "approval.decide", shapes.Approval, _grant),
    post("approvals/{id}/deny", "Refuse them", "approval.decide", shapes.Approval, _deny),
    get("playbooks", "The playbooks", "playbook.list", list[Data]),
    get("runs", "Playbook runs: those under way, then the latest", "run.list", list[shapes.Run]),
    post("runs", "Start a playbook", "job.run", shapes.Stored, _start_run, 201),
    get("runs/{id}", "One run, with its steps", "run.get", shapes.Run),
    post("runs/{id}/cancel", "Stop a run, and undo its steps", "job.run", Data, _cancel_run),
    post(
        "runs/{id}/pause",
        "Start no further step of a run, and no further member of a wave",
        "job.run",
        Data,
        _pause_run,
    ),
    post("runs/{id}/resume", "Let a paused run go on", "job.run", Data, _resume_run),
    post("drills", "Stage a harmless incident", "drill.run", list[Data], own_arguments=NewDrill),
    get("evidence", "Evidence that minions have sent", "evidence.list", list[shapes.Evidence]),
    get(
        "audit", "The audit trail, the newest first", "audit.list", list[shapes.AuditEntry], _audit
    ),
    get("findings", "Scanners' findings, the worst first", "vuln.list", list[shapes.Finding]),
    get("findings/summary", "Counts by severity and state", "vuln.summary"),
    post("findings/accept", "Accept the risk of findings for a time", "vuln.accept"),
    post("findings/reopen", "End the acceptance of a risk early", "vuln.reopen"),
    post("findings/forget", "Remove findings", "vuln.forget"),
    get("forwarders", "Each forwarder's lag and last error", "forwarder.list", list[Data]),
    get("tokens", "Tokens and sessions", "token.list", list[shapes.Token]),
    post(
        "tokens", "Make a token; it is shown only now", "token.create", shapes.NewToken, status=201
    ),
    delete("tokens/{id}", "Revoke by id or name", "token.revoke", list[shapes.Token]),
]
