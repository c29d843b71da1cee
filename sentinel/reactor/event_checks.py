"""Holds rules against the events that Sentinel and its beacons send."""

import re
from collections.abc import Iterator, Mapping

from sentinel.beacons.declarations import fields_of
from sentinel.beacons.definitions import Definition
from sentinel.beacons.library._jail.patterns import Pattern, event_field
from sentinel.core.config.schema import merged
from sentinel.core.config.yamlfile import place_of
from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import Invalid, brief, suggest
from sentinel.model.kinds import coerce
from sentinel.reactor.compiler import code_of
from sentinel.reactor.rules import Rule
from sentinel.reactor.tags import is_sent, nearest_sent

#: Not one that is allowed to be missing, nor a method of the mapping.
_READ = re.compile(
    r"""(?<![\w.'"/-])data(?:\.(\w+)\b(?!\()|\[['"](\w+)['"]\])"""
    r"(?!\s*(?:\|\s*d(?:efault)?\b|is\s+(?:not\s+|un)?defined))"
)


def _log_fields(definition: Definition, rest: str) -> set[str]:
    tags = merged(definition.options.get("tags"))
    patterns = [merged(node)["regex"] for tag, node in tags.items() if glob_matcher(rest)(tag)]
    groups = {name for pattern in patterns for name in re.compile(str(pattern)).groupindex}
    return groups | {"id", "raw", "match", "error", "source"} if patterns else set()


def _jail_fields(definition: Definition) -> set[str]:
    options = definition.options
    sources = [*coerce(options["failregex"], list[str]), options.get("prefregex") or ""]
    captures = {name for source in sources for name in Pattern(str(source)).fields}
    return {"id", "address", "source", "user", "line", *filter(None, map(event_field, captures))}


def _fields(pattern: str, beacons: Mapping[str, Definition]) -> set[str] | None:
    match pattern.split("/", 4):
        case ["sentinel" | "salt", "beacon", _, name, rest] if name in beacons:
            kind = beacons[name].options.get("beacon_module", name)
            if kind == "log":
                # Other minions may have other patterns, so an unknown tag is no error.
                return _log_fields(beacons[name], rest) or None
            if kind == "jail" and glob_matcher(rest)("failed"):
                return _jail_fields(beacons[name])
            return fields_of(f"sentinel/beacon/*/{kind}/{rest}")
    return fields_of(pattern)


def unsent_tags(rule: Rule) -> dict[str, Invalid]:
    """By pattern, those under sentinel/ or salt/ that match nothing which Sentinel sends."""
    errors = {}
    for pattern in rule.patterns:
        if not is_sent(pattern):
            hint = "docs/events.md lists the tags; give your own events a tag outside sentinel/"
            if nearest := nearest_sent(pattern):
                hint = f"did you mean {nearest}?"
            message = f"rule {brief(rule.name)} matches {pattern}, which Sentinel never sends"
            errors[pattern] = Invalid(
                message, hint=hint, at=place_of(rule.written, "match") or rule.at
            )
    return errors


def field_errors(rule: Rule, beacons: Mapping[str, Definition]) -> Iterator[Invalid]:
    known: set[str] = set()
    for pattern in rule.patterns:
        if (fields := _fields(pattern, beacons)) is None:
            return
        if not fields:
            message = f"rule {brief(rule.name)} matches {pattern}, which that beacon never sends"
            yield Invalid(message, hint="docs/beacons.md lists the tags", at=rule.at)
            return
        known |= fields
    expressions = code_of(rule.written, rule.templates)
    optional = set(
        re.findall(r"(\w+)(?:['\"] in data|['\"\]]* is (?:not )?defined)", str(expressions))
    )
    for code, at in expressions:
        for name in sorted(set(map("".join, _READ.findall(code))) - known - optional):
            listed = f"the fields are: {', '.join(sorted(known))}"
            hint = nearest if "mean" in (nearest := suggest(name, known) or "") else ""
            message = f"rule {brief(rule.name)} reads data.{name}, which its events do not have"
            yield Invalid(message, hint=f"{hint} {listed}".strip(), at=at)
