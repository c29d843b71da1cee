"""Turns the `wave` of a playbook's step into a checked plan."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from sentinel.core.config.schema import as_one_mapping, build, lower_keys
from sentinel.core.config.yamlfile import Map
from sentinel.core.render.templates import expressions_in
from sentinel.core.targeting.escape import literal_pattern
from sentinel.model.errors import Invalid, Place, brief, suggest, within
from sentinel.model.events import parse_tag
from sentinel.model.kinds import Duration, coerce
from sentinel.model.values import Data, normalise
from sentinel.orchestrate.definition.plan import Action, Alarm, Call, Policy, Retry, Wave
from sentinel.orchestrate.definition.templates import (
    VARIABLES,
    Templates,
    event_passes,
    split_calls,
)
from sentinel.orchestrate.definition.wave_pace import Pace

PHASES = ("before", "drain", "do", "check", "return", "undo")
_KEYS = ("tgt", "tgt_type", "members", "only_if", "alarm", *PHASES, *Pace.__struct_fields__)
_SCOPE = (*VARIABLES, "member", "labels", "results")
_MAX_ACTIONS = 50
_ONE_THING = "give it one function such as `local.test.ping`, `command`, `http` or `reboot: true`"


class _ActionFields(msgspec.Struct, kw_only=True):
    when: str | None = None
    timeout: Duration | None = None
    retry: Retry | None = None
    command: str | None = None
    http: str | None = None
    reboot: bool = False


class _AlarmFields(msgspec.Struct, kw_only=True):
    match: str
    where: str = "origin == member"


def _map(at: Place, items: Data) -> Map:
    result = Map(at)
    for key, value in items.items():
        result.put(key, value, at)
    return result


def read_wave(templates: Templates, written: Any, at: Place, timeout: float | None) -> Wave:
    if not isinstance(written, Map):
        raise Invalid("wave: expected `key: value` lines", at=at)
    node = lower_keys(written)
    for key in node.keys() - _KEYS:
        raise Invalid(f"unknown key {brief(key)}", hint=suggest(key, _KEYS), at=node.places[key])
    if ("tgt" in node) == ("members" in node):
        raise Invalid("a wave needs either tgt or members", at=at)
    if not node.get("do"):
        raise Invalid("a wave needs `do`", hint="list under it what is done to each member", at=at)
    for key, needed in (("alarm", "soak"), ("per", "max_down"), ("drain", "return")):
        if key in node and needed not in node:
            raise Invalid(f"{key} needs {needed}", at=node.places[key])
    phases = {phase: _actions(templates, node, phase, timeout) for phase in PHASES}
    names: set[str] = set()
    for phase, actions in phases.items():
        for name in names & {action.name for action in actions}:
            raise Invalid(f"two actions are called {name}", at=node[phase].places[name])
        names.update(action.name for action in actions)
    for code, place in expressions_in(node, at, bare=("when", "where", "only_if")):
        for name in set(re.findall(r"(?<![\w.])results\.(\w+)", code)) - names - {"get"}:
            raise Invalid(f"results.{name} is not known here", hint=suggest(name, names), at=place)
    only_if = None
    if "only_if" in node:
        only_if = templates.condition(str(node["only_if"]), node.places["only_if"], _SCOPE).evaluate
    return Wave(
        _members(templates, node),
        _pace(templates, node),
        phases,
        only_if,
        _alarm(templates, node) if "alarm" in node else None,
    )


def _members(templates: Templates, node: Map) -> Call | Callable[[Data], list[str]]:
    if "members" in node:
        listed = templates.value(node["members"], node.places["members"])
        return lambda variables: normalise(coerce(listed(variables), list[str]))
    at = node.places["tgt"]
    target = _map(at, {key: node[key] for key in ("tgt", "tgt_type") if key in node})
    return templates.call("wave", _map(at, {"local.test.ping": target}))


def _pace(templates: Templates, node: Map) -> Callable[[Data], Pace]:
    pace = node.only_keys(node.keys() & Pace.__struct_fields__)
    # Check now the values that hold no template.
    build(Pace, pace.only_keys(key for key in pace if "{" not in str(pace[key])))
    rendered = templates.value(pace, node.at)
    return lambda variables: build(Pace, normalise(rendered(variables)), node.at)


def _alarm(templates: Templates, node: Map) -> Alarm:
    fields = build(_AlarmFields, node["alarm"], at := node.places["alarm"])
    parse_tag(fields.match)
    pattern = templates.value(fields.match, at)
    where = templates.condition(fields.where, at, (*VARIABLES, "member", "tag", "data", "origin"))

    concerns = partial(event_passes, where)

    return Alarm(lambda variables: literal_pattern(coerce(pattern(variables), str)), concerns)


def _actions(templates: Templates, node: Map, phase: str, timeout: float | None) -> list[Action]:
    if (section := node.get(phase)) is None:
        return []
    if not isinstance(section, Map) or len(section) > _MAX_ACTIONS:
        hint = "write each action's name as a key, with its function indented under it"
        message = f"{phase}: expected up to {_MAX_ACTIONS} named actions"
        raise Invalid(message, hint=hint, at=node.places[phase])
    actions = []
    for name, body in section.items():
        with within(f"{phase}: {brief(name)}", section.places[name]):
            actions.append(_action(templates, name, body, section.places[name], timeout))
    return actions


def _action(templates: Templates, name: str, body: Any, at: Place, timeout: float | None) -> Action:
    if not re.fullmatch(r"\w[\w-]{0,63}", name, re.ASCII):
        hint = "write a name as the key, with the function indented under it"
        raise Invalid("a name has up to 64 letters, digits, dashes and underscores", hint=hint)
    calls, other_keys = split_calls(body, at, _ONE_THING)
    fields = build(_ActionFields, other_keys)
    if len(calls) + bool(fields.command) + bool(fields.http) + fields.reboot != 1:
        raise Invalid("an action does one thing", hint=_ONE_THING)
    if fields.command:
        calls = _map(at, {"local.cmd.run": _map(at, {"args": _map(at, {"cmd": fields.command})})})
    if fields.http:
        calls = _map(at, {"local.http.query": _map(at, {"args": _map(at, {"url": fields.http})})})
    call = None
    for function, call_options in calls.items():
        options = lower_keys(as_one_mapping(call_options, at))
        if function.lower().startswith(("local.", "cmd.")) and "tgt" not in options:
            options.put("tgt", "{{ member }}", at)
        call = templates.call(name, _map(calls.places[function], {function: options}), _SCOPE)
    when = fields.when and templates.condition(fields.when, other_keys.places["when"], _SCOPE)
    policy = Policy(timeout=fields.timeout or timeout, retry=fields.retry or Retry(attempts=1))
    return Action(name, call, policy, when.evaluate if when else None)
