"""Finds what will not run in a tree of Salt files, on any branch, without running any of it."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jinja2
from jinja2 import nodes

from sentinel.core.config.yamlfile import parse_salt_yaml
from sentinel.core.render.salt_dialect import SaltEnvironment
from sentinel.core.render.sls import uses_jinja
from sentinel.functions.states.orchestration import check_salt_state, unsupported_in
from sentinel.functions.states.plan import find_state, unsupported
from sentinel.model.errors import Invalid, Place, SentinelError, suggest
from sentinel.plugin.functions import Function

#: Stands for a value that only rendering would give.
_UNKNOWN = "\ue000"
_SECTIONS = ("include", "exclude")
_FUNCTION = re.compile(r"(\w+)(?:\.(\w+))?(?::.*)?")
_ARGUMENT = re.compile(r"- +['\"]?([\w-]+)['\"]?(:(?: .*)?)?")
_SHORT = re.compile(r"\S.*: +(\w+\.\w+)")

FindFunction = Callable[[str], Function]
#: Gives the error for an argument that a state does not support.
_ArgumentCheck = Callable[[str, Place], Invalid | None]


class _Line(NamedTuple):
    number: int
    indent: int
    text: str


def _called_name(node: nodes.Node) -> str | None:
    """Return `a.b` for `salt['a.b']` or `salt.a.b`."""
    match node:
        case nodes.Getitem(node=nodes.Name(name="salt"), arg=nodes.Const(value=str(name))):
            return name if "." in name else None
        case nodes.Getattr(
            node=nodes.Getattr(node=nodes.Name(name="salt"), attr=module), attr=name
        ):
            return f"{module}.{name}"
    return None


def _node_problems(
    dialect: SaltEnvironment, node: nodes.Node, find: FindFunction
) -> Iterator[SentinelError]:
    if isinstance(node, nodes.Filter | nodes.Test):
        is_filter = isinstance(node, nodes.Filter)
        noun, known = ("filter", dialect.filters) if is_filter else ("test", dialect.tests)
        if node.name not in known:
            yield Invalid(f"there is no {noun} {node.name!r}", hint=suggest(node.name, known))
    if isinstance(node, nodes.Call) and (name := _called_name(node.node)):
        try:
            list(find(name).pair(node.args, {keyword.key: None for keyword in node.kwargs}))
        except SentinelError as error:
            yield error


def _skeleton(tree: nodes.Template) -> Iterator[_Line]:
    """Yield the lines that the template writes itself, from all its branches in turn."""
    lines: dict[int, str] = {}
    blocks = tree.find_all((nodes.AssignBlock, nodes.Macro))
    captured = {id(output) for block in blocks for output in block.find_all(nodes.Output)}
    for output in tree.find_all(nodes.Output):
        if id(output) in captured:
            continue
        number = output.lineno
        for node in output.nodes:
            text, is_text = _UNKNOWN, False
            if isinstance(node, nodes.TemplateData):
                text, number, is_text = node.data, node.lineno, True
            for offset, part in enumerate(text.split("\n")):
                # Blanks before a block tag say nothing of the line that follows it.
                earlier = lines.get(number + offset, "")
                lines[number + offset] = (earlier if earlier.strip() or not is_text else "") + part
            number += text.count("\n")
    for number, line in sorted(lines.items()):
        if (text := re.sub(r"(^| )#.*", "", line).strip()) and text != _UNKNOWN:
            yield _Line(number, len(line) - len(line.lstrip()), text)


def _argument_check(state: str) -> _ArgumentCheck:
    module, _, function = state.partition(".")
    if module != "salt":
        return partial(unsupported, find_state(state))
    check_salt_state(function)
    return partial(unsupported_in, function)


class _StateReader:
    """Follows ids, functions and arguments by their indentation."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._id_indent, self._in_section = 0, False
        self._function_indent: int | None = None
        self._argument_indent: int | None = None
        self._module = ""
        self._state: _ArgumentCheck | None = None

    def read(self, line: _Line) -> None:
        if line.indent == 0 and not line.text.startswith("-"):
            key = line.text.partition(":")[0]
            self._in_section, self._id_indent = key in _SECTIONS, -1 if key == "extend" else 0
        elif self._id_indent < 0:
            self._id_indent = line.indent
        if self._in_section or self._id_indent < 0:
            return
        if line.indent <= self._id_indent:
            self._function_indent, self._state, self._module = None, None, ""
            if short := _SHORT.fullmatch(line.text):
                _argument_check(short[1])
        elif line.text.startswith("-"):
            self._read_argument(line)
        elif self._function_indent is None or line.indent <= self._function_indent:
            self._function_indent, self._argument_indent = line.indent, None
            self._state, self._module = None, ""
            if found := _FUNCTION.fullmatch(line.text):
                self._module = "" if found[2] else found[1]
                self._state = _argument_check(f"{found[1]}.{found[2]}") if found[2] else None

    def _read_argument(self, line: _Line) -> None:
        if self._argument_indent is None:
            self._argument_indent = line.indent
        if line.indent > self._argument_indent or not (found := _ARGUMENT.fullmatch(line.text)):
            return
        if not found[2] and self._module:
            self._state = _argument_check(f"{self._module}.{found[1]}")
        elif self._state and (error := self._state(found[1], Place(self._file, line.number))):
            raise error


def problems(
    source: str, file: str, find: FindFunction, *, is_sls: bool, has_states: bool
) -> Iterator[SentinelError]:
    """Yield a file's problems. `find` raises for a function that the file may not call."""
    dialect = SaltEnvironment()
    try:
        templated = not is_sls or uses_jinja(source, file)
        tree = dialect.parse(source if templated else f"{{% raw %}}{source}{{% endraw %}}")
        if is_sls and not (templated and re.search(r"\{[{%#]", source)):
            parse_salt_yaml(source, file)
    except jinja2.TemplateSyntaxError as error:
        yield Invalid(f"not a valid template: {error.message}", at=Place(file, error.lineno))
        return
    except RecursionError:
        yield Invalid("the template is nested too deeply", at=Place(file))
        return
    except Invalid as error:
        yield error
        return
    for node in tree.find_all(nodes.Node):
        for problem in _node_problems(dialect, node, find):
            yield problem.within(at=Place(file, node.lineno))
    reader = _StateReader(file)
    for line in _skeleton(tree) if has_states else ():
        try:
            reader.read(line)
        except Invalid as error:
            yield error.within(at=Place(file, line.number))
