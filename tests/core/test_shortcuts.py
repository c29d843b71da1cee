"""An expression means the same whether Jinja or its shortcut works it out."""

import itertools

import pytest

from sentinel.core.render.sandbox import Sandbox, defined
from sentinel.core.render.skeleton import SkeletonSandbox
from sentinel.core.render.templates import Condition, _Scalar
from sentinel.model.errors import Invalid, Place
from sentinel.model.provenance import pieces_of

VALUES = [None, True, 0, 1, 1.5, "", "a", "ab", [], ["a"], {"b": "a"}, {"items": 0}, {"get": 0}]
SOURCES = [
    "data.a",
    "data['a'].b == 'a'",
    "data.a.items",
    "not data.a",
    "data.a.b | default('') != 'a'",
    *(f"data.a {sign} data.c" for sign in ("==", "!=", "<", "<=", ">", ">=", "and", "or")),
    "data.a in data.c",
    "data.a not in ['a', 1, none]",
    "data.a == 1 and origin == 'web1'",
    "data.missing or data.a",
    "data.a and data.missing != 1",
    "data.get('missing')",
    "data.a.get('b', 'x')",
    "data.a.get(data.c)",
    "data.a.get()",
    "'yes' if data.a else data.c",
    "data.a or 'none'",
    "['x', data.a]",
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


def _with_sources(value):
    """The value, and who wrote each piece of its text."""
    if isinstance(value, dict):
        return [(_with_sources(key), _with_sources(item)) for key, item in value.items()]
    if isinstance(value, list):
        return [*map(_with_sources, value)]
    return [*pieces_of(value)] if isinstance(value, str) else repr(value)


def _rendered(template, data):
    try:
        return _with_sources(template.render({"data": data, "origin": "web1"}))
    except Invalid as error:
        return error.message


@pytest.mark.parametrize("form", ["{{ % }}", "a {{ % }} on {{ origin }}\n"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_rules_value_agrees_with_jinja_and_keeps_event_text_marked(source, form):
    text = form.replace("%", source)
    quick, slow = (
        _Scalar(SkeletonSandbox(), text, Place("r", 1), ["data", "origin"]) for _ in "ab"
    )
    assert quick._shortcuts
    slow._shortcuts = None
    for a, c in itertools.product(VALUES, repeat=2):
        assert _rendered(quick, {"a": a, "c": c}) == _rendered(slow, {"a": a, "c": c})
