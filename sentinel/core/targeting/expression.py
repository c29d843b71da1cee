"""Reads a target of any type into a tree of terms."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from sentinel.core.targeting import listed_names
from sentinel.model.errors import Invalid, brief, suggest

Nodegroups = Callable[[], Mapping[str, Any]]

#: The type that each prefix of a compound target stands for.
LETTERS = {
    "L": "list",
    "E": "pcre",
    "S": "ipcidr",
    "G": "grain",
    "P": "grain_pcre",
    "I": "pillar",
    "J": "pillar_pcre",
    "A": "label",
    "N": "nodegroup",
}
TARGET_TYPES = ("glob", *LETTERS.values(), "pillar_exact", "compound")
#: The types that are written KEY:VALUE.
KEYED = ("grain", "grain_pcre", "pillar", "pillar_pcre", "pillar_exact", "label")
OPERATORS = ("and", "or", "not", "(", ")")

MAX_TERMS = 1000
MAX_NESTING = 32
MAX_PATTERN_LENGTH = 4096

_PREFIX = re.compile(r"([GPIJA])(.)@|([A-Z])@")


class Term(NamedTuple):
    """One test of a minion, such as a glob of ids or a grain's value."""

    kind: str
    pattern: str
    delimiter: str = ":"


class Names(NamedTuple):
    """A list of minion ids."""

    names: list[str]


class Group(NamedTuple):
    """A nodegroup. Its expression comes from the settings, so it is trusted whoever named it."""

    tree: "Tree"


class Operation(NamedTuple):
    """`and`, `or` or `not`."""

    operator: Literal["and", "or", "not"]
    operands: list["Tree"]


Tree = Term | Names | Group | Operation


def check_target_type(target_type: str) -> None:
    if target_type not in TARGET_TYPES:
        hint = suggest(target_type[:100], TARGET_TYPES)
        raise Invalid(f"targeting by {brief(target_type)} is not supported", hint=hint)


def parse(
    target: Any, target_type: str, nodegroups: Nodegroups | None, delimiter: str = ":"
) -> Tree:
    check_target_type(target_type)
    parser = _Parser(nodegroups)
    if isinstance(target, list | tuple):
        words = [str(word) for word in target]
        if target_type in ("glob", "list"):
            return Names(listed_names(words))
        if target_type != "compound":
            raise Invalid(f"a target by {target_type} is text, not a list")
        return parser.compound(words)
    if target_type == "compound":
        return parser.compound(str(target).split())
    return parser.term(Term(target_type, str(target), delimiter))


def terms_in(tree: Tree, *, within_groups: bool = True) -> Iterator[Term]:
    if isinstance(tree, Term):
        yield tree
    elif isinstance(tree, Operation):
        for operand in tree.operands:
            yield from terms_in(operand, within_groups=within_groups)
    elif isinstance(tree, Group) and within_groups:
        yield from terms_in(tree.tree)


def read_word(word: str) -> Term:
    """One word of a compound target, other than an operator."""
    if not (prefix := _PREFIX.match(word)):
        return Term("glob", word)
    if (letter := prefix[1] or prefix[3]) not in LETTERS:
        known = " ".join(f"{letter}@" for letter in LETTERS)
        raise Invalid(f"{letter}@ is not supported in a target", hint=f"use one of {known}")
    return Term(LETTERS[letter], word[prefix.end() :], prefix[2] or ":")


class _Parser:
    """`not` binds tightest, then `and`, then `or`. Words are popped from a reversed list."""

    def __init__(self, nodegroups: Nodegroups | None) -> None:
        self._nodegroups = nodegroups
        self._open_groups: list[str] = []
        self._terms = self._depth = 0

    def compound(self, words: list[str]) -> Tree:
        remaining = words[::-1]
        tree = self._or_expression(remaining)
        if remaining:
            raise _unexpected(remaining[-1])
        return tree

    def term(self, term: Term) -> Tree:
        self._terms += 1
        if self._terms > MAX_TERMS:
            raise Invalid(f"the target has more than {MAX_TERMS:,} terms", hint="use L@ for ids")
        if term.kind == "list":
            return Names(listed_names(term.pattern))
        if len(term.pattern) > MAX_PATTERN_LENGTH:
            raise Invalid(f"a pattern in a target may have {MAX_PATTERN_LENGTH:,} characters")
        if not term.pattern and term.kind != "glob":
            raise Invalid(f"a target by {term.kind} is empty")
        if term.kind == "nodegroup":
            return Group(self._nested(lambda: self._nodegroup(term.pattern)))
        return term

    def _nested(self, read: Callable[[], Tree]) -> Tree:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise Invalid(f"the target is nested more than {MAX_NESTING} deep")
        tree = read()
        self._depth -= 1
        return tree

    def _or_expression(self, remaining: list[str]) -> Tree:
        operands = [self._and_expression(remaining)]
        while remaining and remaining[-1] == "or":
            remaining.pop()
            operands.append(self._and_expression(remaining))
        return Operation("or", operands) if operands[1:] else operands[0]

    def _and_expression(self, remaining: list[str]) -> Tree:
        operands = [self._operand(remaining)]
        # `a not b` is short for `a and not b`.
        while remaining and remaining[-1] in ("and", "not"):
            if remaining[-1] == "and":
                remaining.pop()
            operands.append(self._operand(remaining))
        return Operation("and", operands) if operands[1:] else operands[0]

    def _operand(self, remaining: list[str]) -> Tree:
        if not remaining:
            raise Invalid("the target ends where a term should follow")
        if (word := remaining.pop()) == "not":
            return Operation("not", [self._nested(lambda: self._operand(remaining))])
        if word == "(":
            tree = self._nested(lambda: self._or_expression(remaining))
            if not remaining:
                raise Invalid("a ( in the target is never closed", hint=_SPACES_HINT)
            if (closing := remaining.pop()) != ")":
                raise _unexpected(closing)
            return tree
        if word in OPERATORS:
            raise Invalid(f"the target has `{word}` where a term should be")
        term = read_word(word)
        if term.kind == "glob" and (word.startswith("(") or word.endswith(")")):
            raise Invalid(f"{brief(word)} can match no id", hint=_SPACES_HINT)
        return self.term(term)

    def _nodegroup(self, name: str) -> Tree:
        if not self._nodegroups:
            return Names([])
        if name not in (groups := self._nodegroups()):
            raise Invalid(f"there is no nodegroup {brief(name)}", hint=suggest(name[:100], groups))
        if name in self._open_groups:
            raise Invalid(f"a cycle of nodegroups: {' > '.join([*self._open_groups, name])}")
        self._open_groups.append(name)
        try:
            tree = self.compound(_words_of_group(groups[name]))
        except Invalid as error:
            raise error.within(f"nodegroup {name}") from None
        self._open_groups.pop()
        return tree


_SPACES_HINT = "put spaces round ( and )"


def _unexpected(word: str) -> Invalid:
    if word == ")":
        return Invalid("a ) in the target closes nothing", hint=_SPACES_HINT)
    return Invalid(f"`and` or `or` is missing before {brief(word)} in the target")


def _words_of_group(definition: Any) -> list[str]:
    items = definition if isinstance(definition, list) else [definition]
    if not all(isinstance(item, str | int) for item in items):
        raise Invalid(f"expected a compound target or a list of ids, got {brief(definition)}")
    words = [str(item) for item in items] if items is definition else str(definition).split()
    if any(word in OPERATORS or "*" in word or _PREFIX.match(word) for word in words):
        return words
    # With no sign of a compound target, Salt takes it for a regular expression or for ids.
    if any(re.search(r"[][(){}\\?]", word) for word in words):
        return [f"E@{word}" for word in words]
    return [f"L@{','.join(words)}"] if words else ["not", "*"]
