"""Evaluates the simplest conditions directly, which is several times faster than Jinja.

A shortcut only reads fields, compares them and combines the results. If it raises, the caller asks
Jinja instead, so errors and missing fields behave exactly as in Jinja. `benchmarks/conditions.py`
measures the gain.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import nodes

Shortcut = Callable[[Mapping[str, Any]], Any]

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
    "in": lambda item, whole: item in whole,
    "notin": lambda item, whole: item not in whole,
}


class _Unsupported(Exception):
    pass


def shortcut(node: nodes.Node) -> Shortcut | None:
    try:
        return _compile(node)
    except (_Unsupported, RecursionError):
        return None


def _compile(node: nodes.Node) -> Shortcut:
    match node:
        case nodes.Const(value=value):
            return lambda _: value
        case nodes.Name(name=name):
            return operator.itemgetter(name)
        case nodes.List(items=items):
            parts = [_compile(item) for item in items]
            return lambda variables: [part(variables) for part in parts]
        case nodes.Getattr(node=nodes.Name(name=name), attr=key):
            return lambda variables: dict.__getitem__(variables[name], key)
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            whole = _compile(node.node)
            return lambda variables: dict.__getitem__(whole(variables), key)
        case nodes.Not():
            inner = _compile(node.node)
            return lambda variables: not inner(variables)
        case nodes.And() | nodes.Or():
            left, right = _compile(node.left), _compile(node.right)
            if isinstance(node, nodes.And):
                return lambda variables: left(variables) and right(variables)
            return lambda variables: left(variables) or right(variables)
        case nodes.Compare(ops=[operand]):
            left, right = _compile(node.expr), _compile(operand.expr)
            compare = _COMPARISONS[operand.op]
            return lambda variables: compare(left(variables), right(variables))
    raise _Unsupported
