"""Submits the central master's jobs in the region, through the same checks as any other job."""

from functools import partial

from msgspec.structs import replace

from sentinel.bus.wire import Delivery
from sentinel.control.eventlog import log
from sentinel.control.jobs import lanes, outbox
from sentinel.control.jobs.holds import RuleContext
from sentinel.control.jobs.submit import Submitter, check_request
from sentinel.control.pruning import delete_in_batches
from sentinel.core.store.connection import Reader, StoreError, query_among
from sentinel.core.store.database import Store, Transaction
from sentinel.master.syndic.records import PassedReturn
from sentinel.model.errors import Refused, explain
from sentinel.model.events import Cause, master_event
from sentinel.model.jobs import EXPIRED, Job, Request, Result
from sentinel.model.names import CENTRAL, derive_id, parse_name
from sentinel.model.values import Data, normalise, printable
from sentinel.plugin.registry import find_function

_FUNCTIONS_TAKING_A_JID = ("saltutil.find_job", "saltutil.kill_job", "saltutil.term_job")
_FORGOTTEN = Result.of(
    "interrupted", "The region no longer has a record of it; it may or may not have acted."
)


def own_id(theirs: str, minion: str) -> str:
    """The job's id in the region. It is the same on each delivery, so that the job runs once."""
    return derive_id(CENTRAL, theirs, minion)


def central_ids(db: Reader, jids: list[str]) -> dict[str, str]:
    """Map those of the region's job ids that came from the central master to the ids there."""
    return dict(query_among(db, "SELECT jid, theirs FROM central_jobs WHERE jid IN", jids))


def result_in(data: Data) -> Result:
    return Result(data["return"], data["status"], data["retcode"])


def submit_deliveries(
    store: Store, submitter: Submitter, deliveries: list[Delivery]
) -> list[PassedReturn]:
    """Submit new jobs. Returns the results of those that ended before, which may have been lost."""
    return submitter.fleet.in_transaction(store, partial(_submit_all, submitter, deliveries))


def _submit_all(
    submitter: Submitter, deliveries: list[Delivery], tx: Transaction
) -> list[PassedReturn]:
    endings = []
    for delivery in deliveries:
        theirs, minion = delivery.job.jid, parse_name(delivery.minion)
        jid = own_id(theirs, minion)
        sql = "INSERT INTO central_jobs VALUES (?, ?) ON CONFLICT DO NOTHING"
        if tx.execute(sql, jid, theirs):
            _submit_or_refuse(tx, submitter, jid, delivery)
            tx.flush()
        elif not outbox.is_open(tx, jid):
            returns = outbox.returns(tx, jid, [minion])
            returns = returns or outbox.returns(tx, jid, [minion], "expired")
            result = result_in(returns[minion]) if returns else _FORGOTTEN
            endings.append(PassedReturn(minion, theirs, result))
    return endings


def _submit_or_refuse(tx: Transaction, submitter: Submitter, jid: str, delivery: Delivery) -> None:
    theirs, minion = delivery.job, delivery.minion
    user, function = printable(normalise(delivery.user[:200])), normalise(theirs.function[:200])
    data = {"id": minion, "job": jid, "fun": function, "central_job": theirs.jid, "by": user}
    tag = "sentinel/master/syndic/job"
    event = master_event(tag, data, Cause(depth=theirs.cause.depth), id=derive_id(tag, jid))
    log.append(tx, event)
    job = replace(theirs, jid=jid, cause=Cause(event.id, None, theirs.cause.depth))
    if delivery.remaining <= 0:
        result = _FORGOTTEN if delivery.doubtful else EXPIRED
    else:
        try:
            _submit(tx, submitter, job, delivery, f"central job {theirs.jid}, by {user}")
            return
        except StoreError:
            raise
        except Exception as error:
            region = submitter.fleet.settings.syndic_id
            result = Result.of("refused", f"The region {region} refuses: {explain(error)[:4000]}")
    unrun = Job(jid, "local", function, [], {}, job.cause)
    # Store the job that did not run, so that it is remembered as long as any other.
    outbox.enqueue(tx, unrun, [])
    outbox.record_unqueued_return(tx, unrun, minion, result)


def _submit(
    tx: Transaction, submitter: Submitter, job: Job, delivery: Delivery, reason: str
) -> None:
    function, minion = find_function("local", job.function), delivery.minion
    args, kwargs, cause, automatic = job.args, job.kwargs, job.cause, None
    if function.name in _FUNCTIONS_TAKING_A_JID:
        args = [own_id(str(each), minion) for each in args]
        kwargs = {name: own_id(str(each), minion) for name, each in kwargs.items()}
    request = Request("local", function.name, args, kwargs, [minion], "list")
    principal = submitter.authorizer.of_central()
    if function.effect != "reads":
        # All count as one rule's, so that no choice of names gets round a budget.
        cause, automatic = replace(cause, rule=CENTRAL), RuleContext()
    checked = check_request(
        principal,
        cause,
        request,
        jid=job.jid,
        automatic=automatic,
        tainted=normalise(job.from_event),
    )
    their_rule = delivery.job.cause.rule
    lane = f"{CENTRAL}/{their_rule}" if their_rule else lanes.PEOPLE
    prepared = submitter.authorise(checked, merge=False, lane=lane)
    # A person is waiting for the answer, and has not asked for it to happen later.
    action = None if their_rule else prepared.action
    if action and (hold := submitter.guards.find_hold(tx, action, [minion])):
        raise Refused(hold.why)
    ttl = min(delivery.remaining, submitter.fleet.settings.job_ttl)
    submitter.enqueue(tx, prepared, ttl=ttl, reason=reason)


def prune(store: Store) -> None:
    gone = "NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.jid = central_jobs.jid)"
    delete_in_batches(store, "central_jobs", "jid", gone)
