"""Compiles pySigma's condition tree into plain functions of an event's data.

A comparison with a value that the beacon could not learn is neither true nor false. So a filter
that cannot be checked keeps a rule from firing, where two-valued logic would fire it on everything.
"""

import ipaddress
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import re2
from sigma import conditions, types

from sentinel.model.errors import Invalid, Place, brief
from sentinel.model.values import Data
from sentinel.reactor.sigma.log_sources import Field, LogSource

_Test = Callable[[Data], bool | None]
#: Takes a field's text, and the same in lower case.
_Comparison = Callable[[str, str], bool]

_ANY, _ONE = types.SpecialChars.WILDCARD_MULTI, types.SpecialChars.WILDCARD_SINGLE
_ORDERS = {"LT": operator.lt, "LTE": operator.le, "GT": operator.gt, "GTE": operator.ge}
_FLAGS = {"IGNORECASE": "i", "MULTILINE": "m", "DOTALL": "s"}


class Compiled(NamedTuple):
    test: _Test
    #: Both are false for a part that depends on a field that no event has.
    can_hold: bool = True
    can_fail: bool = True


_UNKNOWABLE = Compiled(lambda data: None, can_hold=False, can_fail=False)


def _regex(pattern: str) -> Any:
    """Sigma's patterns have RE2's syntax, not Python's, so RE2 gets them as they are written."""
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        return re2.compile(pattern, options)
    except re2.error:
        hint = "write it for RE2, which has no look-around or back-references"
        raise Invalid(f"the pattern {brief(pattern)} is not supported", hint=hint) from None


def _wildcard_matcher(parts: Sequence[Any]) -> Callable[[str], bool]:
    match parts:
        case []:
            return lambda text: not text
        case [str(word)]:
            return lambda text: text == word
        case [str(word), end] if end is _ANY:
            return lambda text: text.startswith(word)
        case [start, str(word)] if start is _ANY:
            return lambda text: text.endswith(word)
        case [start, str(word), end] if start is end is _ANY:
            return lambda text: word in text
    pieces = (".*" if p is _ANY else "." if p is _ONE else re2.escape(p) for p in parts)
    whole = _regex(f"(?s){''.join(pieces)}").fullmatch
    return lambda text: whole(text) is not None


def _compare_as(parse: Callable[[str], Any], holds: Callable[[Any], bool]) -> _Comparison:
    def compare(text: str, lower: str) -> bool:
        try:
            return holds(parse(text))
        except ValueError:
            return False

    return compare


def _comparison(value: Any, *, anywhere: bool) -> _Comparison:
    match value:
        case types.SigmaExpansion():
            each = [_comparison(one, anywhere=anywhere) for one in value.values]
            return lambda text, lower: any(compare(text, lower) for compare in each)
        case types.SigmaString():
            parts = [part for part in value.s if part != ""]
            if anywhere and _ANY not in parts[:1]:
                parts.insert(0, _ANY)
            if anywhere and _ANY not in parts[-1:]:
                parts.append(_ANY)
            if isinstance(value, types.SigmaCasedString):
                cased = _wildcard_matcher(parts)
                return lambda text, lower: cased(text)
            folded = _wildcard_matcher([p.lower() if isinstance(p, str) else p for p in parts])
            return lambda text, lower: folded(lower)
        case types.SigmaNumber():
            return _comparison(types.SigmaString(str(value.number)), anywhere=anywhere)
        case types.SigmaRegularExpression():
            flags = "".join(f"(?{_FLAGS[flag.name]})" for flag in value.flags)
            search = _regex(flags + value.regexp.original).search
            return lambda text, lower: search(text) is not None
        case types.SigmaCIDRExpression():
            return _compare_as(ipaddress.ip_address, lambda address: address in value.network)
        case types.SigmaCompareExpression():
            order, limit = _ORDERS[value.op.name], value.number.number
            return _compare_as(float, lambda number: order(number, limit))
    kind = type(value).__name__.removeprefix("Sigma").lower()
    raise Invalid(f"a {kind} value is not supported here", hint="put quotes round text")


def _one_of(read: Field | None, values: Sequence[Any], *, anywhere: bool = False) -> Compiled:
    if read is None:
        return _UNKNOWABLE
    if isinstance(values[0], types.SigmaNull | types.SigmaExists):
        must_exist = isinstance(values[0], types.SigmaExists) and values[0].exists
        return Compiled(lambda data: (read(data) is not None) == must_exist)
    comparisons = [_comparison(value, anywhere=anywhere) for value in values]

    def test(data: Data) -> bool | None:
        if (text := read(data)) is None:
            return None
        lower = text.lower()
        return any(compare(text, lower) for compare in comparisons)

    return Compiled(test)


def _combine(parts: Sequence[Compiled], *, decisive: bool) -> Compiled:
    """Join the parts with `or` if `decisive` is true, and with `and` if it is false."""
    tests = [part.test for part in parts]

    def test(data: Data) -> bool | None:
        result: bool | None = not decisive
        for each in tests:
            if (answer := each(data)) is decisive:
                return decisive
            if answer is None:
                result = None
        return result

    holds, fails = (any, all) if decisive else (all, any)
    return Compiled(test, holds(p.can_hold for p in parts), fails(p.can_fail for p in parts))


def _negate(part: Compiled) -> Compiled:
    def test(data: Data) -> bool | None:
        return None if (answer := part.test(data)) is None else not answer

    return Compiled(test, part.can_fail, part.can_hold)


def _is_list_for_one_field(nodes: Sequence[Any]) -> bool:
    return all(
        isinstance(node, conditions.ConditionFieldEqualsValueExpression)
        and isinstance(node.value, types.SigmaString)
        and node.field == nodes[0].field
        for node in nodes
    )


def compile_any(nodes: Sequence[Any], source: LogSource, at: Place) -> Compiled:
    if nodes and _is_list_for_one_field(nodes):
        return _one_of(source.field(nodes[0].field, at), [node.value for node in nodes])
    parts = [_compile(node, source, at) for node in nodes]
    return parts[0] if len(parts) == 1 else _combine(parts, decisive=True)


def _compile(node: Any, source: LogSource, at: Place) -> Compiled:
    match node:
        case conditions.ConditionOR():
            return compile_any(node.args, source, at)
        case conditions.ConditionAND():
            return _combine([_compile(each, source, at) for each in node.args], decisive=False)
        case conditions.ConditionNOT():
            return _negate(_compile(node.args[0], source, at))
        case conditions.ConditionFieldEqualsValueExpression():
            return _one_of(source.field(node.field, at), [node.value])
        case conditions.ConditionValueExpression():
            return _one_of(source.text, [node.value], anywhere=True)
    raise Invalid("a selection is empty", hint="give it a value, or take it out", at=at)
