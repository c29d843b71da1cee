"""Whether a target expression names one minion."""

from collections.abc import Callable
from ipaddress import ip_address, ip_network
from typing import Any, Protocol

from sentinel.core.regexes.regex import InvalidRegex
from sentinel.core.targeting import glob_matcher
from sentinel.core.targeting.expression import Group, Names, Nodegroups, Term, Tree, parse, terms_in
from sentinel.core.targeting.key_value import Comparison, keyed_matcher
from sentinel.core.targeting.regex_terms import regex_matcher
from sentinel.model.errors import Invalid, brief
from sentinel.model.values import Data


class Subject(Protocol):
    """A minion, as a matcher sees it. All but the id may be costly, so is read only if needed."""

    @property
    def id(self) -> str: ...

    @property
    def grains(self) -> Data: ...

    @property
    def pillar(self) -> Data: ...

    @property
    def labels(self) -> Data: ...


Matcher = Callable[[Subject], bool]

#: By type: what it reads of a subject, and how it compares.
_KINDS: dict[str, tuple[str, Comparison]] = {
    "glob": ("id", "glob"),
    "pcre": ("id", "regex"),
    "label": ("labels", "glob"),
    "ipcidr": ("grains", "exact"),
    "grain": ("grains", "glob"),
    "grain_pcre": ("grains", "regex"),
    "pillar": ("pillar", "glob"),
    "pillar_pcre": ("pillar", "regex"),
    "pillar_exact": ("pillar", "exact"),
}
_CHEAPEST_FIRST = ("id", "labels", "grains", "pillar")


def compile_target(
    target: str | list[str], target_type: str, nodegroups: Nodegroups, delimiter: str = ":"
) -> Matcher:
    """Turn a target into a matcher. Raises Invalid if it cannot be parsed."""
    return compile_tree(parse(target, target_type, nodegroups, delimiter))


def check_syntax(target: str | list[str], target_type: str) -> None:
    """Check a target without its nodegroups. Any name is accepted for one."""
    compile_tree(parse(target, target_type, None))


def uses_grains(target: str | list[str], target_type: str, nodegroups: Nodegroups) -> bool:
    """Whether a minion could make the target match by what it claims about itself."""
    return "grains" in reads(parse(target, target_type, nodegroups))


def is_safe_from_minion(target: str | list[str], target_type: str, nodegroups: Nodegroups) -> bool:
    """False if the expression itself, nodegroups aside, reads pillar or is a regular expression."""
    terms = terms_in(parse(target, target_type, nodegroups), within_groups=False)
    kinds = (_KINDS[term.kind] for term in terms)
    return not any(source == "pillar" or comparison == "regex" for source, comparison in kinds)


def reads(tree: Tree) -> set[str]:
    """The attributes of a subject that the target may read."""
    return {"id", *(_KINDS[term.kind][0] for term in terms_in(tree))}


def compile_tree(tree: Tree) -> Matcher:
    if isinstance(tree, Term):
        return _compile_term(tree)
    if isinstance(tree, Group):
        return compile_tree(tree.tree)
    if isinstance(tree, Names):
        names = frozenset(tree.names)
        return lambda subject: subject.id in names
    # Cheap tests go first, so that `I@a:b and web*` renders the pillar of web* only.
    ordered = sorted(tree.operands, key=lambda part: max(map(_CHEAPEST_FIRST.index, reads(part))))
    parts = [compile_tree(operand) for operand in ordered]
    if tree.operator == "not":
        return lambda subject: not parts[0](subject)
    combine = all if tree.operator == "and" else any
    return lambda subject: combine(part(subject) for part in parts)


def _compile_term(term: Term) -> Matcher:
    source, comparison = _KINDS[term.kind]
    matches: Callable[[Any], object]
    if source == "id":
        matches = glob_matcher(term.pattern) if comparison == "glob" else _regex(term.pattern)
    elif term.kind == "ipcidr":
        matches = _network_matcher(term.pattern)
    else:
        matches = keyed_matcher(term.pattern, term.delimiter, comparison)
    return lambda subject: bool(matches(getattr(subject, source)))


def _regex(pattern: str) -> Callable[[str], object]:
    try:
        return regex_matcher(pattern)
    except InvalidRegex as error:
        raise Invalid(f"{brief(pattern)} is not a regular expression: {error.cause}") from None


def _network_matcher(pattern: str) -> Callable[[Data], bool]:
    try:
        network = ip_network(pattern)
    except ValueError:
        hint = "write it like 192.0.2.7 or 192.0.2.0/24, with no bits set after the prefix"
        raise Invalid(f"{brief(pattern)} is not an IP address or network", hint=hint) from None

    def is_in_network(address: object) -> bool:
        try:
            return ip_address(str(address)) in network
        except ValueError:
            return False

    def matches(grains: Data) -> bool:
        addresses = grains.get(f"ipv{network.version}")
        return any(map(is_in_network, addresses if isinstance(addresses, list) else [addresses]))

    return matches
