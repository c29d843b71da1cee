"""Keeps an event's text out of a state template's output, until that output has been parsed.

To *seal* a text is to replace it with a placeholder, and to *open* it is to put it back. The
template sees only placeholders. A filter or method that needs the content gets the real text, and
its result is sealed again. If a case is missed, the output shows a placeholder, never the text. An
SSH host's answers are sealed too, since its templates run on the master.
"""

import functools
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from types import GeneratorType
from typing import Any, Literal

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from sentinel.core.render import binding
from sentinel.core.render.host_text import check_host_text
from sentinel.core.render.salt_dialect import LOADERS, SaltEnvironment
from sentinel.core.render.serialisers import SERIALISERS
from sentinel.model.provenance import (
    EventText,
    HostText,
    Piece,
    join_pieces,
    map_text,
    mark_event_text,
    mark_host_text,
)

#: These filters pass values on without reading them, so they can work on placeholders.
_PASS_THROUGH_FILTERS = {
    *("d", "default", "items", "sequence", "load_text"),
    *("map", "select", "reject", "selectattr", "rejectattr", "join", "string", "safe"),
}
#: These also work on an event's placeholders, so the guards still see which words it supplied.
_PASS_THROUGH_FOR_EVENTS = {"traverse", "dictsort", "format"}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(item)


def is_sealed(value: Any) -> bool:
    return any(map(binding.has_placeholder, _texts(value)))


def _materialise(value: Any) -> Any:
    """Turn a lazy result, as of `map` or `keys()`, into a list that can be searched."""
    is_lazy = isinstance(value, GeneratorType | ItemsView | KeysView | ValuesView)
    return list(value) if is_lazy else value


class _Opener(NodeTransformer):
    """Opens the operands of comparisons and slices, which Jinja compiles to plain Python."""

    def _apply_filter(self, node: nodes.Expr, name: str, *args: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(node, name, list(args), [], None, None, lineno=node.lineno)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        node.expr = self._apply_filter(node.expr, "_opened")
        for operand in node.ops:
            operand.expr = self._apply_filter(operand.expr, "_opened")
        return node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(span := node.arg, nodes.Slice):
            return node
        bounds = (part or nodes.Const(None) for part in (span.start, span.stop, span.step))
        return self._apply_filter(node.node, "_sliced", *bounds)


class SealingEnvironment(SaltEnvironment):
    """The Jinja environment for one rendering with untrusted text. `slots` collects that text."""

    intercepted_binops = SaltEnvironment.intercepted_binops | {"%"}

    def __init__(self) -> None:
        super().__init__()
        self.slots: list[binding.Slot] = []
        self._placeholders: dict[Piece, str] = {}
        self.filters["_sliced"] = lambda value, *bounds: value[slice(*bounds)]
        for name in self.filters.keys() - _PASS_THROUGH_FILTERS:
            self.filters[name] = self._wrap(name, self.filters[name])
        self.tests.update({name: self._wrap(name, test) for name, test in self.tests.items()})
        self.filters["_opened"] = self.opened
        self.finalize = jinja2.pass_context(lambda _, value: self._prepare_output(value))
        #: In YAML, `indent` only serves to keep a value intact, so it can work on a placeholder.
        self.for_yaml = False
        self.marks_plain_words = False
        self.distrusts_host = False

    def rewritten(self, tree: nodes.Template) -> nodes.Template:
        rewritten: nodes.Template = _Opener().visit(tree)
        return rewritten

    def _add_slot(self, value: Any, piece: Piece) -> str:
        self.slots.append(binding.Slot(value, piece))
        return binding.placeholder(len(self.slots) - 1)

    def _placeholder(self, piece: Piece) -> str:
        if piece not in self._placeholders:
            self._placeholders[piece] = self._add_slot(join_pieces([piece]), piece)
        return self._placeholders[piece]

    def sealed(self, value: Any) -> Any:
        """Seal a value's untrusted text. With none, return it uncopied: templates may change it."""

        def seal(text: str) -> str:
            if not isinstance(text, EventText | HostText):
                return text
            return "".join(
                p.text if p.source == "operator" else self._placeholder(p) for p in text.pieces
            )

        is_marked = any(isinstance(text, EventText | HostText) for text in _texts(value))
        return map_text(value, seal) if is_marked else value

    def opened(self, value: Any) -> Any:
        return (
            map_text(value, lambda text: binding.bind_text(text, self.slots))
            if is_sealed(value)
            else value
        )

    def _text_source(self, value: Any) -> Literal["event", "host"] | None:
        """Where the value's sealed text came from. If any of it is an event's, that counts."""
        if not (self.slots and is_sealed(value)):
            return None
        return (
            "event" if any(isinstance(t, EventText) for t in _texts(self.opened(value))) else "host"
        )

    def call_opened(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call the function with the real text, and seal the text that it makes from it."""
        if not (source := self._text_source([args, kwargs])):
            return self.sealed(function(*args, **kwargs))
        given = set(_texts([args, kwargs]))

        def mark(text: str) -> Any:
            if isinstance(text, EventText) or text in given:
                return text
            if source == "host":
                return text if isinstance(text, HostText) else mark_host_text(text)
            return mark_event_text(str.__str__(text), every=self.marks_plain_words)

        return self.sealed(map_text(function(*self.opened(args), **self.opened(kwargs)), mark))

    def _prepare_output(self, value: Any) -> Any:
        if isinstance(value, str) or not (source := self._text_source(value)):
            return value
        return self._add_slot(opened := self.opened(value), Piece(str(opened), source))

    def _run_loader(self, name: str, load: Callable[[Any], Any], given: Any) -> Any:
        if self._text_source(text := str(given)) == "host" and binding.is_placeholder(text.strip()):
            # The template asks for the answer's structure. The text in that is still the host's.
            return self.sealed(mark_host_text(load(self.opened(text.strip()))))
        if name == "load_yaml":
            check_host_text(text, self.slots, lambda line: None)
        return self.sealed(binding.bind(load(given), self.slots))

    def _wrap(self, name: str, function: Any) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if name in LOADERS:
                return self._run_loader(name, function, *args)
            args = tuple(map(_materialise, args)) if self.slots else args
            source = self._text_source([args, kwargs])
            if name == "base64_decode" and self.distrusts_host and not source:
                # A harmless answer is not sealed, and can decode to any text.
                return self.sealed(mark_host_text(function(*args, **kwargs)))
            passes_through = source == "event" and name in _PASS_THROUGH_FOR_EVENTS
            if not source or passes_through or (name == "indent" and self.for_yaml):
                return function(*args, **kwargs)
            if name == "quote" and source == "event":
                return self._placeholder(Piece(function(*self.opened(args)), "quoted"))
            if name in SERIALISERS:
                opened = self.opened(args)
                return self._add_slot(opened[0], Piece(function(*opened, **kwargs), source))
            return self.call_opened(function, *args, **kwargs)

        return wrapper

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, str) and binding.has_placeholder(obj):
            return self.call_opened(super().getitem, obj, argument)
        return super().getitem(obj, self._lookup_key(obj, argument))

    def _lookup_key(self, obj: Any, key: Any) -> Any:
        if not (isinstance(key, str) and isinstance(obj, dict)) or key in obj:
            return key
        # A key of the host's own mapping may be sealed.
        sealed = self._placeholders.get(Piece(opened := self.opened(key), "host"))
        return sealed if sealed and sealed in obj else opened

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        apply = functools.partial(super().call_binop, context, operator)
        if operator == "%" and self._text_source([left, right]) == "host":
            return self.call_opened(apply, left, right)
        return apply(left, right)

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        owner, name = getattr(__obj, "__self__", None), getattr(__obj, "__name__", "")
        if isinstance(owner, dict) and name == "get" and args:
            args = (__self._lookup_key(owner, args[0]), *args[1:])
        elif isinstance(owner, str) and name != "join" and is_sealed([owner, args]):
            return __self.call_opened(
                lambda text, *rest, **named: getattr(text, name)(*rest, **named),
                owner,
                *args,
                **kwargs,
            )
        elif name == "format" and __self._text_source([args, kwargs]) == "host":
            # The sandbox has put its own function in place of the method.
            call = functools.partial(super().call, __context, __obj)
            return __self.call_opened(call, *args, **kwargs)
        return super().call(__context, __obj, *args, **kwargs)
