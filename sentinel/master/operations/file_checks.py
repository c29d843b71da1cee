"""Checks playbooks, and that the playbooks and states that rules name are there."""

import contextlib
from collections.abc import Container, Iterator, Sequence

from sentinel.bus.fileserver.roots import Roots
from sentinel.core.config.settings import MasterConfig
from sentinel.core.jobs.actions import NeedsEvent, RawAction, raw_actions, to_request
from sentinel.core.render.sls import locate, not_found
from sentinel.core.targeting import listed_names
from sentinel.model.errors import Invalid, brief, suggest
from sentinel.model.provenance import holds_event_text
from sentinel.orchestrate.definition import playbook
from sentinel.orchestrate.definition.inputs import check_names
from sentinel.reactor.rules import Rule

_APPLY_STATES = (
    *(f"local.state.{name}" for name in ("apply", "sls")),
    *(f"runner.state.{name}" for name in ("orchestrate", "orch")),
)


def _actions_calling(rules: Sequence[Rule], calls: Container[str]) -> Iterator[RawAction]:
    templates = (each for rule in rules for each in rule.templates if each.certain)
    for outline in (outline for template in templates for outline in template.outlines()):
        yield from (each for each in raw_actions(outline) if each.call in calls)


def playbook_errors(config: MasterConfig, rules: Sequence[Rule]) -> Iterator[Invalid]:
    files, loaded = playbook.playbook_files(config.paths.config), {}
    for name, path in files.items():
        try:
            loaded[name] = playbook.load(path)
        except Invalid as error:
            yield error
    roots = Roots(config.paths.roots(config.settings.file_roots))
    for action in _actions_calling(rules, ["runner.playbook.run"]):
        with contextlib.suppress(NeedsEvent):
            request = to_request(action, outline=True)
            inputs = dict(request.kwargs)
            name = str(inputs.pop("name", None) or request.args[0])
            try:
                if name in loaded:
                    check_names(loaded[name].inputs, inputs)
                elif name not in files and not locate(roots, name, "base"):
                    raise Invalid("there is no such playbook", hint=suggest(name, files))
            except Invalid as error:
                yield error.within(brief(name), action.at)


def missing_states(config: MasterConfig, rules: Sequence[Rule]) -> Iterator[Invalid]:
    """These do not stop a rule from loading, since a minion may have files of its own."""
    roots = Roots(config.paths.roots(config.settings.file_roots))
    playbooks = playbook.playbook_files(config.paths.config)
    for action in _actions_calling(rules, _APPLY_STATES):
        with contextlib.suppress(NeedsEvent):
            request = to_request(action, outline=True)
            mods = request.kwargs.get("mods") or next(iter(request.args), "")
            saltenv = request.kwargs.get("saltenv") or "base"
            if holds_event_text([mods, saltenv]):
                continue
            given = [str(each).strip() for each in mods] if isinstance(mods, list) else str(mods)
            for name in listed_names(given):
                is_playbook = request.client == "runner" and name in playbooks
                if not is_playbook and not locate(roots, name, str(saltenv)):
                    yield not_found(name, str(saltenv), action.at)
