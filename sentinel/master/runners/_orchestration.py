"""Turns Salt's orchestration files into steps, with the state compiler."""

from typing import Any

from msgspec.structs import replace

from sentinel.core.config.schema import build
from sentinel.core.jobs.actions import RawAction, to_request
from sentinel.core.jobs.batches import BatchSize
from sentinel.core.render.serialisers import without_places
from sentinel.core.render.sls import locate
from sentinel.core.targeting import listed_names
from sentinel.core.targeting.escape import literal_pattern
from sentinel.functions.states import global_arguments
from sentinel.functions.states.orchestration import (
    ENGINE_ARGUMENTS,
    STATE_OPTIONS,
    check_salt_state,
    unsupported_in,
)
from sentinel.functions.states.plan import find_state, ordered_steps
from sentinel.functions.states.request import Request as StateRequest
from sentinel.functions.states.steps import Step
from sentinel.master.runners._context import RunnerContext
from sentinel.model.errors import Invalid, within
from sentinel.model.jobs import Request
from sentinel.model.kinds import Duration, coerce
from sentinel.model.provenance import holds_event_text
from sentinel.model.units import LONGEST_DURATION
from sentinel.model.values import Data, normalise
from sentinel.orchestrate.definition.plan import MAX_STEPS, Policy, Retry
from sentinel.orchestrate.definition.rendered_steps import (
    RenderedCall,
    RenderedStep,
    RenderedWait,
    with_marks_kept,
)

#: As in Salt, an offline minion fails its step after this long, and a busy one is waited for.
_CONNECT_TIMEOUT = 60.0
_EVENT_TIMEOUT = 300.0


def sls_exists(ctx: RunnerContext, name: str, saltenv: str) -> bool:
    return bool(locate(ctx.caller().files, name, saltenv))


def read_orchestration(
    ctx: RunnerContext, names: list[str], pillar: Data, saltenv: str
) -> list[RenderedStep]:
    steps = ordered_steps(StateRequest(ctx.caller(), pillar=pillar, saltenv=saltenv).load(names))
    if not 0 < len(steps) <= MAX_STEPS:
        raise Invalid(f"an orchestration has 1 to {MAX_STEPS} steps, not {len(steps)}")
    rendered: list[RenderedStep] = []
    named = dict(zip(steps, _names(steps), strict=True))
    serial: list[str] = []
    for step in steps:
        with within(step.id[:80], step.at):
            rendered.append(_render_step(step, named, serial))
        if not step.arguments.get("parallel"):
            serial = [named[step]]
    return rendered


def _names(steps: list[Step]) -> list[str]:
    ids = [" ".join(normalise(step.id).split())[:100] for step in steps]
    return [id if ids.count(id) == 1 else f"{id} {number}" for number, id in enumerate(ids, 1)]


def _render_step(step: Step, named: dict[Step, str], serial: list[str]) -> RenderedStep:
    def needs(*kinds: str) -> list[str]:
        return [named[other] for kind in kinds for other in step.needs.get(kind, ())]

    for kind in step.needs.keys() & {"prereq", "listen"}:
        raise Invalid(f"{kind} is not supported in an orchestration", at=step.place(kind))
    if holds_event_text([step.module, step.function, *step.arguments]):
        raise Invalid("an event may give a value, but not a state's function or an argument's name")
    params = {k: without_places(v) for k, v in step.arguments.items() if k not in ENGINE_ARGUMENTS}
    what, policy = (
        _salt_state(step, params) if step.module == "salt" else _local_state(step, params)
    )
    engine = {key: step.arguments.get(key) for key in ("failhard", "retry")}
    common = build(global_arguments.GlobalArguments, engine, step.at)
    if retry := common.retry:
        policy = replace(policy, retry=Retry(attempts=retry.attempts, interval=retry.interval))
    any_of = (needs(kind) for kind in ("require_any", "watch_any"))
    return RenderedStep(
        name=named[step],
        key=normalise(step.key()),
        sls=step.origin.sls,
        what=what,
        needs=list(dict.fromkeys([*serial, *needs(*step.needs.keys() - {"use"})])),
        policy=replace(policy, on_failure="stop" if common.failhard else "continue"),
        requires=[*([name] for name in needs("require", "watch")), *filter(None, any_of)],
        onfail=needs("onfail", "onfail_any"),
        onfail_all=needs("onfail_all"),
        onchanges=needs("onchanges", "onchanges_any"),
    )


def _call(step: Step, call: str, options: Data) -> RenderedCall:
    present = {key: value for key, value in options.items() if value is not None}
    return _to_rendered(to_request(RawAction(step.id, call, present, step.at)))


def _to_rendered(request: Request) -> RenderedCall:
    values = with_marks_kept([request.args, request.kwargs, request.target])
    return RenderedCall(request.client, request.function, values, request.target_type)


def _local_state(step: Step, params: Data) -> tuple[RenderedCall, Policy]:
    """Any other state runs on the master itself."""
    state = find_state(f"{step.module}.{step.function}")
    arguments = {"name": step.name, **params}
    state.bind([], {k: v for k, v in arguments.items() if k not in global_arguments.COMMON})
    request = Request("caller", "state.single", [], {"fun": state.name, **arguments})
    return _to_rendered(request), Policy(timeout=LONGEST_DURATION)


def _salt_state(step: Step, params: Data) -> tuple[RenderedCall | RenderedWait, Policy]:
    check_salt_state(function := str(step.function))
    for key in params:
        if error := unsupported_in(function, key, step.place(key)):
            raise error
    if function == "wait_for_event":
        ids = normalise(coerce(params.get("id_list"), list[str]))
        pattern = normalise(literal_pattern(coerce(step.name, str)))
        wait = RenderedWait(pattern, str(params.get("event_id", "id")), ids)
        return wait, Policy(timeout=coerce(params.get("timeout", _EVENT_TIMEOUT), Duration))
    if function != "state" and holds_event_text(step.name):
        raise Invalid("the function must be written in the file, not taken from an event")
    if function in ("runner", "wheel"):
        named = {**(params.pop("kwarg", None) or {}), **params}
        options = {"arg": named.pop("arg", None), "kwarg": named}
        return _call(step, f"{function}.{step.name}", options), Policy(timeout=LONGEST_DURATION)
    options = {key: params.get(key) for key in ("tgt", "tgt_type", "expr_form", "arg", "kwarg")}
    if function == "state":
        options["kwarg"] = _state_arguments(params)
    call = "state.apply" if function == "state" else step.name
    return _call(step, f"local.{call}", options), _remote_policy(params)


def _state_arguments(params: Data) -> Data:
    if not (params.get("sls") or params.get("highstate")):
        raise Invalid("salt.state needs sls or highstate")
    chosen = {} if params.get("highstate") else {"mods": params["sls"]}
    return chosen | {key: params[key] for key in STATE_OPTIONS if params.get(key) is not None}


def _remote_policy(params: Data) -> Policy:
    if params.get("expect_minions") is False:
        hint = "name the minions that may be away in fail_minions"
        raise Invalid("expect_minions: false is not supported", hint=hint)
    excused: Any = params.get("fail_minions") or []
    excused = listed_names(excused if isinstance(excused, str) else coerce(excused, list[str]))
    return Policy(
        timeout=LONGEST_DURATION,
        patience=coerce(params.get("timeout") or _CONNECT_TIMEOUT, Duration),
        batch=coerce(params.get("batch"), BatchSize | None),
        excused=tuple(normalise(name).strip() for name in excused),
        allowed_failures=coerce(params.get("allow_fail", 0), int),
    )
