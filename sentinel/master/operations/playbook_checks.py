"""Checks playbooks, and the rules that start them."""

import contextlib
from collections.abc import Iterator, Sequence

from sentinel.bus.fileserver.roots import Roots
from sentinel.core.config.settings import MasterConfig
from sentinel.core.jobs.actions import NeedsEvent, RawAction, raw_actions, to_request
from sentinel.core.render.sls import locate
from sentinel.model.errors import Invalid, brief, suggest
from sentinel.orchestrate.definition import playbook
from sentinel.orchestrate.definition.inputs import check_names
from sentinel.reactor.rules import Rule


def _playbook_actions(rules: Sequence[Rule]) -> Iterator[RawAction]:
    templates = (each for rule in rules for each in rule.templates if each.certain)
    for outline in (outline for template in templates for outline in template.outlines()):
        yield from (each for each in raw_actions(outline) if each.call == "runner.playbook.run")


def playbook_errors(config: MasterConfig, rules: Sequence[Rule]) -> Iterator[Invalid]:
    files, loaded = playbook.playbook_files(config.paths.config), {}
    for name, path in files.items():
        try:
            loaded[name] = playbook.load(path)
        except Invalid as error:
            yield error
    roots = Roots(config.paths.roots(config.settings.file_roots))
    for action in _playbook_actions(rules):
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
