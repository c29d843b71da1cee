"""Checks a request's arguments against its function, and builds the job."""

from msgspec.structs import replace

from sentinel.core.guards import event_text as guards
from sentinel.core.secrets.masking import known_secrets, refuse_secrets
from sentinel.model.events import Cause
from sentinel.model.jobs import Job, Request
from sentinel.model.values import normalise
from sentinel.plugin.functions import Function
from sentinel.plugin.registry import find_function


def validated_job(jid: str, cause: Cause, request: Request) -> Job:
    request, from_event = validated_request(
        find_function(request.client, request.function), request
    )
    args, kwargs = normalise(request.args, -1), normalise(request.kwargs, -1)
    return Job(jid, request.client, request.function, args, kwargs, cause, from_event)


def validated_request(function: Function, request: Request) -> tuple[Request, list[str]]:
    """Return the request as it may run, and the names of the arguments that an event supplied."""
    request, from_event = guards.guard_arguments(function, request)
    if request.client == "runner" and function.name.startswith(("ticket.", "notify.")):
        args, kwargs = known_secrets().mask([request.args, request.kwargs])
        request = replace(request, args=args, kwargs=kwargs)
    refuse_secrets([request.args, list(request.kwargs.values())], f"the job {function.name}")
    function.bind(request.args, request.kwargs)
    return request, from_event
