"""Evaluates the simplest expressions directly, which is several times faster than Jinja.

A shortcut only reads fields, compares them and combines the results. If it raises, the caller asks
Jinja instead, so errors and missing fields behave exactly as in Jinja. `benchmarks/conditions.py`
measures the gain.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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


def shortcut(node: nodes.Node, literal: Callable[[str], str] = str) -> Shortcut | None:
    """`literal` converts the text that is written in the expression."""
    try:
        return _Compiler(literal).compile(node)
    except (_Unsupported, RecursionError):
        return None


def _get(whole: Any, key: Any, default: Any = None) -> Any:
    if type(whole) is not dict or "get" in whole:
        raise _Unsupported  # In Jinja, a key wins over the method.
    return whole.get(key, default)


class _Compiler(NamedTuple):
    literal: Callable[[str], str]

    def compile(self, node: nodes.Node) -> Shortcut:
        match node:
            case nodes.Const(value=value):
                constant = self.literal(value) if isinstance(value, str) else value
                return lambda _: constant
            case nodes.Name(name=name):
                return operator.itemgetter(name)
            case nodes.List(items=items):
                parts = [self.compile(item) for item in items]
                return lambda variables: [part(variables) for part in parts]
            case nodes.Getattr(node=nodes.Name(name=name), attr=key):
                return lambda variables: dict.__getitem__(variables[name], key)
            case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
                whole = self.compile(node.node)
                return lambda variables: dict.__getitem__(whole(variables), key)
            case nodes.Call(
                node=nodes.Getattr(attr="get") as method, kwargs=[], dyn_args=None, dyn_kwargs=None
            ):
                parts = [self.compile(each) for each in (method.node, *node.args)]
                return lambda variables: _get(*[part(variables) for part in parts])
            case nodes.Filter(
                name="default",
                node=nodes.Getattr() as field,
                args=[nodes.Const()],
                kwargs=[],
                dyn_args=None,
                dyn_kwargs=None,
            ):
                return self.compile(field)  # If the field is missing, Jinja supplies the default.
            case nodes.Not():
                inner = self.compile(node.node)
                return lambda variables: not inner(variables)
            case nodes.And() | nodes.Or():
                left, right = self.compile(node.left), self.compile(node.right)
                if isinstance(node, nodes.And):
                    return lambda variables: left(variables) and right(variables)
                return lambda variables: left(variables) or right(variables)
            case nodes.CondExpr(expr2=nodes.Expr() as otherwise):
                test, left, right = map(self.compile, (node.test, node.expr1, otherwise))
                return lambda variables: left(variables) if test(variables) else right(variables)
            case nodes.Compare(ops=[operand]):
                left, right = self.compile(node.expr), self.compile(operand.expr)
                compare = _COMPARISONS[operand.op]
                return lambda variables: compare(left(variables), right(variables))
        raise _Unsupported
