"""Jinja as Salt's states, pillar and file templates use it."""

import posixpath
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.utils import htmlsafe_json_dumps

from sentinel.core.render.bounds import BoundedEnvironment
from sentinel.core.render.filters import FILTERS, TESTS
from sentinel.core.render.serialisers import SERIALISERS, deserialise, plain
from sentinel.model.errors import Invalid

MAX_OUTPUT_LENGTH = 32 << 20

LOADERS: dict[str, Callable[[Any], Any]] = {
    "load_yaml": lambda text: deserialise("yaml", str(text), _name_of(text)),
    "load_json": lambda text: deserialise("json", str(text), _name_of(text)),
    "load_text": str,
}


def _name_of(text: Any) -> str:
    """An imported file has a name; a block has none, and its errors go to the template's line."""
    return getattr(text, "__name__", None) or ""


class _Loading(Extension):
    """`{% import_yaml 'x' as y %}`, `{% load_yaml as y %}...{% endload %}`, and their like."""

    tags: ClassVar[set[str]] = {  # type: ignore[misc]
        f"{verb}_{form}" for verb in ("import", "load") for form in ("yaml", "json", "text")
    }

    def parse(self, parser: Parser) -> list[nodes.Node]:
        tag = parser.stream.current
        verb, _, form = tag.value.partition("_")
        source_node: nodes.Node
        if verb == "import":
            source_node = imported = parser.parse_import()
            name = imported.target
        else:
            next(parser.stream)
            parser.stream.expect("name:as")
            name = parser.parse_assign_target(name_only=True).name
            body = parser.parse_statements(("name:endload",), drop_needle=True)
            source_node = nodes.AssignBlock(nodes.Name(name, "store"), None, body)
        loaded = nodes.Filter(nodes.Name(name, "load"), f"load_{form}", [], [], None, None)
        assignment = nodes.Assign(nodes.Name(name, "store"), loaded)
        return [node.set_lineno(tag.lineno) for node in (source_node, assignment)]


def _raise(message: Any) -> NoReturn:
    raise Invalid(str(message))


def _to_json(value: Any, indent: int | None = None, **options: Any) -> str:
    """Salt's `tojson`: it escapes HTML's special characters, and keeps the order of keys."""
    return str.__str__(htmlsafe_json_dumps(plain(value), indent=indent, **options))


class SaltEnvironment(BoundedEnvironment):
    """A sandboxed environment with Salt's filters, tags and relative imports."""

    max_rounds = 10_000_000
    max_repeated = MAX_OUTPUT_LENGTH

    def __init__(self) -> None:
        super().__init__(
            undefined=jinja2.StrictUndefined,
            extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols", _Loading],
        )
        self.filters.update({**FILTERS, **SERIALISERS, **LOADERS, "tojson": _to_json})
        self.tests.update(TESTS)
        self.globals.update({"raise": _raise, "odict": dict})

    def rewritten(self, tree: nodes.Template) -> nodes.Template:
        """Lets a subclass change a parsed template before it is compiled."""
        return tree

    def join_path(self, template: str, parent: str) -> str:
        if template.startswith(("./", "../")):
            return posixpath.normpath(posixpath.join(posixpath.dirname(parent), template))
        return template
