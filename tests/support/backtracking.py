"""Finds the patterns in Sentinel's source, makes hostile text for them, and counts their steps.

`re` has no counter, so `count_steps` backtracks as it does, on the tree from Python's own parser.
"""

import ast
import contextlib
import re
from functools import cache
from importlib import import_module
from itertools import islice
from re import _parser
from typing import NamedTuple

from sentinel.core.regexes.alphabets import ranges_of
from sentinel.core.regexes.syntax import _ONE_CHARACTER, _character

from support.project import PROJECT

_ANCHORED = ("match", "fullmatch")
_METHODS = (*_ANCHORED, "search", "sub", "subn", "split", "findall", "finditer")
_POSITIONS = {
    "AT_BEGINNING": "^",
    "AT_BEGINNING_STRING": r"\A",
    "AT_END": "$",
    "AT_END_STRING": r"\Z",
    "AT_BOUNDARY": r"\b",
    "AT_NON_BOUNDARY": r"\B",
}


class Use(NamedTuple):
    where: str
    pattern: re.Pattern
    method: str


def _patterns_in(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _patterns_in(item)


def _for_text(pattern):
    source = pattern.pattern
    return (
        re.compile(source.decode("latin-1"), pattern.flags)
        if isinstance(source, bytes)
        else pattern
    )


def uses_in(path):
    """Each use of a pattern in a file, if the pattern can be known without running a function."""
    name = ".".join(path.relative_to(PROJECT).with_suffix("").parts).removesuffix(".__init__")
    tree, names, seen = ast.parse(path.read_text()), vars(import_module(name)), set()

    def value(node):
        return eval(ast.unparse(node), dict(names))

    for node in ast.walk(tree):
        function = node.func if isinstance(node, ast.Call) else node
        if not (isinstance(function, ast.Attribute) and function.attr in _METHODS):
            continue
        with contextlib.suppress(NameError, AttributeError):
            if not isinstance(function.value, ast.Name | ast.Attribute):
                continue
            if (pattern := value(function.value)) is re and isinstance(node, ast.Call):
                flags = (value(each) for each in node.args[2:] if ast.unparse(each)[:3] == "re.")
                pattern = re.compile(value(node.args[0]), next(flags, 0))
            if isinstance(pattern, re.Pattern) and (pattern, function.attr) not in seen:
                seen |= {pattern, (pattern, function.attr)}
                yield Use(f"{name}:{node.lineno}", _for_text(pattern), function.attr)
    # Patterns in tables are matched against a whole message.
    for key, table in names.items():
        for pattern in _patterns_in(table) if isinstance(table, tuple | list | dict) else ():
            if pattern not in seen and key != "__builtins__":
                yield Use(f"{name}.{key}", pattern, "fullmatch")


@cache
def _tree_of(pattern):
    return _parser.parse(pattern.pattern, pattern.flags)


@cache
def _members(name, argument, flags):
    spans = ranges_of(_character(name, argument, flags), ascii_only=True)
    return "".join(chr(code) for span in spans for code in range(*span))


def _characters(name, argument, flags):
    return _members(name, tuple(argument) if name == "IN" else argument, flags)


def _sample(tree, flags, chance, favoured):
    """Yields the pieces of a text that the pattern is likely to match."""
    for operation, argument in tree:
        if (name := operation.name) in _ONE_CHARACTER:
            members = _characters(name, argument, flags) or "?"
            yield chance.choice([each for each in favoured if each in members] or members)
        elif name == "BRANCH":
            yield from _sample(chance.choice(argument[1]), flags, chance, favoured)
        elif name.endswith("_REPEAT"):
            for _ in range(min(argument[1], argument[0] + chance.randint(0, 1))):
                yield from _sample(argument[2], flags, chance, favoured)
            yield ""
        elif name in ("SUBPATTERN", "ATOMIC_GROUP"):
            body = argument[3] if name == "SUBPATTERN" else argument
            yield from _sample(body, flags, chance, favoured)


def hostile_text(pattern, chance):
    """Returns a start, a part to repeat, and an end, with which a match tends to fail late."""
    tree, source = _tree_of(pattern), pattern.pattern
    favoured = chance.choices([" ", "a", "1", *re.findall(r"[-=:/;,.@\"' ]", source)], k=2)
    pieces = ["", *_sample(tree, pattern.flags, chance, favoured), ""]
    # The empty pieces are where a loop ends.
    ends = [number for number, piece in enumerate(pieces) if not piece]
    end = chance.choice(ends[1:])
    start = chance.choice([max(end - 1, 0), 0, *(each for each in ends if each < end)])
    repeated = "".join(pieces[start:end]) or chance.choice(favoured)
    return "".join(pieces[:start]), repeated, chance.choice(["", "\0", "\n\0\n"])


class TooManySteps(Exception):
    pass


class _Backtracker:
    def __init__(self, text, most_steps):
        self.text, self.steps, self._most_steps = text, 0, most_steps

    def _step(self, count=1):
        self.steps += count
        if self.steps > self._most_steps:
            raise TooManySteps

    def ends(self, nodes, at, flags):
        """Yields each position at which the nodes can end, in the order that `re` tries them."""
        for number, (operation, argument) in enumerate(nodes):
            self._step()
            if operation.name not in _ONE_CHARACTER:
                for end in self._node(operation.name, argument, at, flags):
                    yield from self.ends(nodes[number + 1 :], end, flags)
                return
            if at == len(self.text) or self.text[at] not in _characters(
                operation.name, argument, flags
            ):
                return
            at += 1
        yield at

    def _node(self, name, argument, at, flags):
        if name == "BRANCH":
            for branch in argument[1]:
                yield from self.ends(branch.data, at, flags)
        elif name == "SUBPATTERN":
            yield from self.ends(argument[3].data, at, (flags | argument[1]) & ~argument[2])
        elif name == "ATOMIC_GROUP":
            yield from islice(self.ends(argument.data, at, flags), 1)
        elif name.endswith("_REPEAT"):
            ends = self._repeat(*argument, at, flags, name == "MIN_REPEAT")
            yield from islice(ends, 1) if name == "POSSESSIVE_REPEAT" else ends
        elif self._holds(name, argument, at, flags):
            yield at

    def _holds(self, name, argument, at, flags):
        if name == "AT":
            return re.compile(_POSITIONS[argument.name], flags).match(self.text, at)
        if name in ("ASSERT", "ASSERT_NOT"):
            direction, body = argument
            start = at - body.getwidth()[0] if direction < 0 else at
            found = start >= 0 and any(True for _ in self.ends(body.data, start, flags))
            return found == (name == "ASSERT")
        return name != "FAILURE"

    def _repeat(self, least, most, body, at, flags, is_lazy):
        # An explicit stack, since a loop may run more times than Python may recurse.
        stack = [(at, self.ends(body.data, at, flags))]
        if is_lazy and not least:
            yield at
        while stack:
            start, ends = stack[-1]
            end = next(ends, None) if len(stack) <= most else None
            if end is None:
                stack.pop()
                if not is_lazy and len(stack) >= least:
                    yield start
            elif end > start or len(stack) <= least:
                stack.append((end, self.ends(body.data, end, flags)))
                if is_lazy and len(stack) > least:
                    yield end


def count_steps(use, text, most_steps):
    tree = _tree_of(use.pattern)
    backtracker, start = _Backtracker(text, most_steps), 0
    while start <= len(text):
        ends = backtracker.ends(tree.data, start, use.pattern.flags)
        end = next((each for each in ends if use.method != "fullmatch" or each == len(text)), None)
        if use.method in _ANCHORED or (use.method == "search" and end is not None):
            break
        start = max(start + 1, end or 0)
    return backtracker.steps
