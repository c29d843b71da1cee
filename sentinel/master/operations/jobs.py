"""Running a function, on all its targets at once or a few at a time."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Annotated, Any

import msgspec

from sentinel.control.access.roles import Call
from sentinel.control.jobs.submit import Submitted
from sentinel.core.config.arguments import parse_arguments
from sentinel.core.jobs.batches import batch_width
from sentinel.core.targeting import listed_names
from sentinel.core.targeting.expression import parse
from sentinel.core.targeting.matching import reads
from sentinel.master.operations.arguments import Reason
from sentinel.master.operations.returns import DEFAULT_PATIENCE, Returns, absent
from sentinel.master.operations.services import Services
from sentinel.model.errors import Invalid
from sentinel.model.events import NO_CAUSE
from sentinel.model.jobs import Client, Request
from sentinel.model.principal import Principal
from sentinel.model.values import Data
from sentinel.plugin.registry import find_function


class Preview(msgspec.Struct):
    target: str | list[str]
    target_type: str = "glob"


def preview(services: Services, principal: Principal, asked: Preview) -> Iterator[list[str]]:
    request = Request("local", "", target=asked.target, target_type=asked.target_type)
    yield sorted(_resolve(services, principal, request))


def _resolve(services: Services, principal: Principal, request: Request) -> list[str]:
    if request.client == "local":
        tree = parse(request.target or "", request.target_type, services.fleet.nodegroups)
        # Whether it matches tells what is in pillar, a guess at a time.
        if "pillar" in reads(tree):
            services.authorizer.require(principal, "administer")
    return services.submitter.resolve(request)


class Batch(msgspec.Struct):
    #: A number of minions, or a percentage of those connected.
    size: str
    #: How long a place stays empty after a return.
    wait: Annotated[float, msgspec.Meta(ge=0)] = 0
    #: With fewer targets than this, all run at once.
    threshold: int = 0


class Run(msgspec.Struct):
    client: Client
    function: str
    #: As typed on a command line. They come before `args` and `kwargs`.
    words: list[str] = []
    args: list[Any] = []
    kwargs: Data = {}
    reason: Reason = ""
    target: str | list[str] | None = None
    target_type: str = "glob"
    #: With none, a minion that has taken the job is waited for while it stays connected.
    timeout: float | None = None
    queue: bool = False
    wait: bool = True
    batch: Batch | None = None


def run(services: Services, principal: Principal, asked: Run) -> Iterator[Data | None]:
    """Yields the job's `jid`, `minions` and `batch` size, and then one reply for each minion."""
    function = find_function(asked.client, asked.function)
    args, kwargs = parse_arguments(function, asked.words)
    args, kwargs = [*args, *asked.args], kwargs | asked.kwargs
    request = Request(asked.client, asked.function, args, kwargs, asked.target, asked.target_type)
    # Outside the transaction, since it may render every minion's pillar.
    minions = _resolve(services, principal, request)
    # For them all, before the first batch starts.
    services.authorizer.require_call(principal, Call(asked.client, function, args, kwargs), minions)
    lasting = asked.queue or not asked.wait
    ttl = services.config.settings.job_ttl if lasting else asked.timeout or DEFAULT_PATIENCE

    def submit(some: list[str]) -> Submitted:
        connected = None if asked.queue else services.connected
        with services.store.transaction() as tx:
            return services.submitter.submit(
                tx,
                principal,
                NO_CAUSE,
                request,
                ttl=ttl,
                connected=connected,
                minions=some,
                reason=asked.reason,
            )

    present = [minion for minion in minions if minion in services.connected]
    width = _batch_width(asked, len(minions), len(present))
    later = present[width:] if width else []
    with closing(Returns(services, asked.timeout, queued=asked.queue)) as returns:
        held_back = set(later)
        job = submit([minion for minion in minions if minion not in held_back])
        yield {"jid": job.jid, "minions": minions, "batch": width}
        named = listed_names(asked.target or "") if asked.target_type == "list" else []
        for name in sorted(set(named) - set(minions)):
            yield absent(name, "not_connected", "No accepted key")
        yield from returns.expect(job)
        if later and asked.batch:
            yield from _slide(returns, submit, deque(later), width or 1, asked.batch.wait)
        while asked.wait and returns.pending:
            yield from returns.take()


def _batch_width(asked: Run, targets: int, present: int) -> int | None:
    if not asked.batch:
        return None
    width = batch_width(asked.batch.size, present)
    if targets < asked.batch.threshold:
        return None
    if asked.queue or not asked.wait:
        raise Invalid(
            "a job in batches must wait for its returns", hint="leave out --async and --queue"
        )
    return width


def _slide(
    returns: Returns,
    submit: Callable[[list[str]], Submitted],
    later: deque[str],
    width: int,
    pause: float,
) -> Iterator[Data | None]:
    """Each minion that ends makes room for the next. If the caller leaves, no more start."""
    resting: deque[float] = deque()
    while later:
        while resting and resting[0] <= time.monotonic():
            resting.popleft()
        if (room := width - len(returns.pending) - len(resting)) > 0:
            yield None  # Notices a caller who has left.
            yield from returns.expect(
                submit([later.popleft() for _ in range(min(room, len(later)))])
            )
            continue
        for reply in returns.take(resting[0] if resting else None):
            if reply:
                resting.append(time.monotonic() + pause)
            yield reply
