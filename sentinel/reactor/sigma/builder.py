"""Joins a Sigma rule and its response into one of the reactor's rules."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from sentinel.core.config.yamlfile import Map
from sentinel.core.render.sandbox import MissingField
from sentinel.core.render.templates import Condition
from sentinel.model.errors import Invalid, Place
from sentinel.model.values import Data
from sentinel.reactor.compiler import version_of
from sentinel.reactor.rules import Chain, Count, Rule, Stage, Template
from sentinel.reactor.sigma.documents import Correlation, Detection, SigmaRule
from sentinel.reactor.sigma.log_sources import Field


class CompiledResponse(NamedTuple):
    """A response, compiled once into a rule that lacks only its name and what it matches."""

    blank: Rule
    across_hosts: bool


class _SigmaMatch(Condition):
    def __init__(self, rules: Sequence[SigmaRule], where: Condition | None = None) -> None:
        # With the versions in it, an edit starts the rule's windows afresh.
        self.source = " or ".join(f"Sigma {rule.name} ({rule.version})" for rule in rules)
        self.source += f" and {where.source}" if where else ""
        self._tests = [_detection(rule).matches for rule in rules]
        self._where = where

    def rules_out(self, data: Data) -> bool:
        return not any(test(data) for test in self._tests)

    def evaluate(self, variables: Mapping[str, Any], convert: Callable[[Any], Any] = bool) -> Any:
        if self.rules_out(variables["data"]):
            return False
        return not self._where or self._where.evaluate(variables)


class _SigmaField(Condition):
    """A field, as it is called in whichever of the rules an event matches."""

    def __init__(self, name: str, rules: Sequence[SigmaRule], parent: SigmaRule) -> None:
        assert isinstance(parent.logic, Correlation)
        self.source, alias = name, parent.logic.aliases.get(name, {})
        self._readers: list[tuple[Detection, Field]] = []
        for rule in rules:
            detection = _detection(rule)
            field = alias.get(rule.name) or alias.get(rule.id or "") or name
            if not (read := detection.source.field(field, parent.at)):
                raise Invalid(f"{detection.source.name} events do not have {field}", at=parent.at)
            self._readers.append((detection, read))

    def evaluate(self, variables: Mapping[str, Any], convert: Callable[[Any], Any] = bool) -> Any:
        data = variables["data"]
        value = next((read(data) for each, read in self._readers if each.matches(data)), None)
        if value is None:
            raise MissingField(f"the event has no {self.source}")
        return convert(value)


class _SigmaTemplate:
    """Gives a template, which many rules may share, the rule that fired as `event.sigma`."""

    def __init__(self, template: Template, rule: SigmaRule) -> None:
        self._template = template
        self._info = {"name": rule.name, "id": rule.id, "title": rule.title, "level": rule.level}
        self.certain, self.source = template.certain, template.source

    def expressions(self) -> Iterable[tuple[str, Place]]:
        return self._template.expressions()

    def outlines(self) -> list[Map]:
        return self._template.outlines()

    def render(self, variables: Mapping[str, Any]) -> Map:
        event = {**variables["event"], "sigma": dict(self._info)}
        return self._template.render({**variables, "event": event})


def _detection(rule: SigmaRule) -> Detection:
    if not isinstance(rule.logic, Detection):
        hint = "name only rules that have a detection"
        raise Invalid(f"counting another correlation, {rule.name}, is not supported", hint=hint)
    return rule.logic


def build(rule: SigmaRule, members: Sequence[SigmaRule], response: CompiledResponse) -> Rule:
    """`members` are the rules that a correlation counts, or else the rule itself."""
    blank, logic = response.blank, rule.logic
    built = replace(
        blank,
        name=rule.name,
        at=rule.at,
        description=rule.title,
        attack=rule.attack,
        patterns=tuple(dict.fromkeys(_detection(each).source.pattern for each in members)),
        templates=tuple(_SigmaTemplate(template, rule) for template in blank.templates),
        version=version_of(
            blank.version, response.across_hosts, [r.version for r in (rule, *members)]
        ),
        where=_SigmaMatch(members, blank.where),
        by=() if response.across_hosts else blank.by,
    )
    if isinstance(logic, Detection):
        return built

    def key(rules: Sequence[SigmaRule]) -> tuple[Condition, ...]:
        return (*built.by, *(_SigmaField(name, rules, rule) for name in logic.group_by))

    if logic.kind.startswith("temporal"):
        stages = tuple(
            Stage((_detection(each).source.pattern,), 1, _SigmaMatch([each]), key([each]))
            for each in members
        )
        chain = Chain(stages, logic.within, ordered=logic.kind == "temporal_ordered")
        return replace(built, sequence=chain, by=key(members))
    distinct = _SigmaField(logic.distinct, members, rule) if logic.distinct else None
    return replace(built, count=Count(logic.at_least, logic.within, distinct), by=key(members))
