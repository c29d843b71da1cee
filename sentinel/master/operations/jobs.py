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
from sentinel.master.operations.returns import DEFAULT_TIMEOUT, Returns, absent
from sentinel.master.services import Services
from sentinel.model.errors import Invalid
from sentinel.model.events import NO_CAUSE
from sentinel.model.jobs import Client, Request
from sentinel.model.names import Principal
from sentinel.model.values import Data
from sentinel.plugin.registry import find_function


class Preview(msgspec.Struct):
    target: str | list[str]
    target_type: str = "glob"


def preview(services: Services, principal: Principal, args: Preview) -> Iterator[list[str]]:
    request = Request("local", "", target=args.target, target_type=args.target_type)
    yield sorted(_resolve(services, principal, request))


def _resolve(services: Services, principal: Principal, request: Request) -> list[str]:
    if request.client == "local":
        tree = parse(request.target or "", request.target_type, services.fleet.nodegroups)
        # A pillar target would let the caller learn pillar values by guessing.
        if "pillar" in reads(tree):
            services.authorizer.require(principal, "administer")
    return services.submitter.resolve(request)


class Batch(msgspec.Struct):
    #: A number of minions, or a percentage of those connected.
    size: str
    #: Seconds to wait after a return before the next minion starts.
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
    #: With no timeout, a minion that has taken the job is waited for while it stays connected.
    timeout: float | None = None
    queue: bool = False
    wait: bool = True
    batch: Batch | None = None


def run(services: Services, principal: Principal, args: Run) -> Iterator[Data | None]:
    """Yields the job's `jid`, `minions` and `batch` size, and then one reply for each minion."""
    function = find_function(args.client, args.function)
    positional, named = parse_arguments(function, args.words)
    positional, named = [*positional, *args.args], named | args.kwargs
    request = Request(args.client, args.function, positional, named, args.target, args.target_type)
    # Outside the transaction, since it may render every minion's pillar.
    minions = _resolve(services, principal, request)
    # Authorise all of the minions before the first batch starts.
    services.authorizer.require_call(
        principal, Call(args.client, function, positional, named), minions
    )
    outlives_caller = args.queue or not args.wait
    ttl = services.config.settings.job_ttl if outlives_caller else args.timeout or DEFAULT_TIMEOUT

    def submit(batch_minions: list[str]) -> Submitted:
        connected = None if args.queue else services.connected
        prepared = services.submitter.prepare(principal, NO_CAUSE, request, minions=batch_minions)
        with services.store.transaction() as tx:
            return services.submitter.enqueue(
                tx, prepared, ttl=ttl, connected=connected, reason=args.reason
            )

    present = [minion for minion in minions if minion in services.connected]
    width = _batch_width(args, len(minions), len(present))
    waiting = present[width:] if width else []
    with closing(Returns(services, args.timeout, queued=args.queue)) as returns:
        held_back = set(waiting)
        job = submit([minion for minion in minions if minion not in held_back])
        yield {"jid": job.jid, "minions": minions, "batch": width}
        listed = listed_names(args.target or "") if args.target_type == "list" else []
        for name in sorted(set(listed) - set(minions)):
            yield absent(name, "not_connected", "No accepted key")
        yield from returns.expect(job)
        if waiting and args.batch:
            yield from _run_in_batches(returns, submit, deque(waiting), width or 1, args.batch.wait)
        while args.wait and returns.pending:
            yield from returns.take()


def _batch_width(args: Run, targets: int, present: int) -> int | None:
    if not args.batch:
        return None
    width = batch_width(args.batch.size, present)
    if targets < args.batch.threshold:
        return None
    if args.queue or not args.wait:
        raise Invalid(
            "a job in batches must wait for its returns", hint="leave out --async and --queue"
        )
    return width


def _run_in_batches(
    returns: Returns,
    submit: Callable[[list[str]], Submitted],
    waiting: deque[str],
    width: int,
    pause: float,
) -> Iterator[Data | None]:
    """Start the next minion as each one returns. If the caller disconnects, no more start."""
    pause_ends: deque[float] = deque()
    while waiting:
        while pause_ends and pause_ends[0] <= time.monotonic():
            pause_ends.popleft()
        if (room := width - len(returns.pending) - len(pause_ends)) > 0:
            yield None  # Lets the server notice that the caller has disconnected.
            starting = [waiting.popleft() for _ in range(min(room, len(waiting)))]
            yield from returns.expect(submit(starting))
            continue
        for reply in returns.take(pause_ends[0] if pause_ends else None):
            if reply:
                pause_ends.append(time.monotonic() + pause)
            yield reply
