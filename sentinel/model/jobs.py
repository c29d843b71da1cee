"""A request for an action, the job it becomes, and how that ends."""

from typing import Annotated, Any, Literal

import msgspec

from sentinel.model.errors import SentinelError, error_for, explain
from sentinel.model.events import NO_CAUSE, Cause
from sentinel.model.names import JOB_ID_PATTERN, Principal
from sentinel.model.values import Data, normalise

JobId = Annotated[str, msgspec.Meta(pattern=JOB_ID_PATTERN)]

#: `local` runs on minions; the others run on the master.
Client = Literal["local", "runner", "wheel", "caller"]
Status = Literal["ok", "failed", "invalid", "refused", "interrupted", "expired"]

EXIT_STATUS: dict[str, int] = {
    "ok": 0,
    "failed": 1,
    "interrupted": 1,
    "invalid": 2,
    "expired": 3,
    "not_connected": 3,
    "no_response": 3,
    "refused": 4,
}


class Request(msgspec.Struct, frozen=True):
    """A function call that a person, rule or playbook asks for, before it is checked."""

    client: Client
    function: str
    args: list[Any] = []
    kwargs: Data = {}
    target: str | list[str] | None = None
    target_type: str = "glob"

    def view(self) -> Data:
        view: Data = normalise(
            {
                "function": f"{self.client}.{self.function}",
                "target": self.target,
                "arg": self.args,
                "args": self.kwargs,
            },
            depth=-8,
        )
        return view


class Job(msgspec.Struct, frozen=True):
    """A checked function call with an id, as it is stored and sent to each of its minions."""

    jid: JobId
    client: Client
    function: str
    args: list[Any]
    kwargs: Data
    cause: Cause = NO_CAUSE
    #: The arguments that hold text from an event.
    from_event: list[str] = []
    #: Who asked. It is set only for a job on the master, which may submit further jobs in that
    #: name.
    asker: Principal | None = None


class Result(msgspec.Struct, frozen=True):
    """What a job returned on one minion."""

    value: Any
    status: Status = "ok"
    retcode: int = 0

    @classmethod
    def of(cls, status: Status, value: Any) -> "Result":
        return cls(normalise(value), status, EXIT_STATUS[status])

    @classmethod
    def of_error(cls, error: BaseException) -> "Result":
        statuses: dict[int, Status] = {2: "invalid", 4: "refused"}
        exit_status = error.status if isinstance(error, SentinelError) else 1
        return cls.of(statuses.get(exit_status, "failed"), explain(error)[:4096])


INTERRUPTED = Result.of("interrupted", "Interrupted by a restart; it may or may not have acted.")
EXPIRED = Result.of("expired", "Expired before it could start.")


def salt_arguments(job: Job) -> list[object]:
    return [*job.args, job.kwargs] if job.kwargs else job.args


def runner_return(reply: Data) -> Any:
    """The value in a runner's reply. If the runner failed with a message, that is raised."""
    if (status := EXIT_STATUS[reply["status"]]) and isinstance(reply["return"], str):
        raise error_for(status)(reply["return"])
    return reply["return"]
