"""A condition means the same whether Jinja or its shortcut works it out."""

import itertools

import pytest

from sentinel.core.render.sandbox import Sandbox, defined
from sentinel.core.render.templates import Condition
from sentinel.model.errors import Invalid, Place

VALUES = [None, True, 0, 1, 1.5, "", "a", "ab", [], ["a"], {"b": "a"}, {"items": 0}]
SOURCES = [
    "data.a",
    "data['a'].b == 'a'",
    "data.a.items",
    "not data.a",
    *(f"data.a {sign} data.c" for sign in ("==", "!=", "<", "<=", ">", ">=", "and", "or")),
    "data.a in data.c",
    "data.a not in ['a', 1, none]",
    "data.a == 1 and origin == 'web1'",
    "data.missing or data.a",
    "data.a and data.missing != 1",
]


def _outcome(condition, data):
    try:
        return repr(condition.evaluate({"data": data, "origin": "web1"}, defined))
    except Invalid as error:
        return error.message


@pytest.mark.parametrize("source", SOURCES)
def test_it_agrees_with_jinja(source):
    quick, slow = (Condition(Sandbox(), source, Place("r", 1), ["data", "origin"]) for _ in "ab")
    assert quick._shortcut
    slow._shortcut = None
    for a, c in itertools.product(VALUES, repeat=2):
        data = {"a": a, "c": c}
        assert _outcome(quick, data) == _outcome(slow, data)
        if quick.rules_out(data):
            assert not slow.evaluate({"data": data, "origin": "web1"})
