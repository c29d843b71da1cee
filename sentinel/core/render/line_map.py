"""Finds, for each line that a template yields, the line of the template that it came from."""

from collections.abc import Iterator

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

MARK_FILTER = "_from_line"


class LineMarker(NodeTransformer):
    """Puts a call of the mark filter before each piece of the template's own text."""

    def _leave_unchanged(self, node: nodes.Node) -> nodes.Node:
        return node

    # The output of these becomes a value, and has no line of its own.
    visit_Macro = visit_AssignBlock = visit_FilterBlock = visit_CallBlock = _leave_unchanged

    def visit_Output(self, node: nodes.Output) -> list[nodes.Node]:
        return [part.set_lineno(node.lineno) for part in self._parts(node)]

    def _parts(self, node: nodes.Output) -> Iterator[nodes.Node]:
        for child in node.nodes:
            line_breaks = child.data.count("\n") if isinstance(child, nodes.TemplateData) else 0
            span = nodes.Const((child.lineno, child.lineno + line_breaks))
            yield nodes.ExprStmt(nodes.Filter(span, MARK_FILTER, [], [], None, None))
            yield nodes.Output([child], lineno=child.lineno)


class LineMap:
    """Collects a template's output, and records the template line of each output line."""

    def __init__(self) -> None:
        #: By line of output, from 0.
        self.lines = [1]
        self._line = self._last_line = 1
        self._is_line_blank = True

    def mark(self, span: tuple[int, int]) -> None:
        self._line, self._last_line = span

    def add(self, chunk: str) -> None:
        for index, part in enumerate(chunk.split("\n")):
            if index:
                self._line, self._is_line_blank = min(self._line + 1, self._last_line), True
                self.lines.append(self._line)
            if self._is_line_blank and part.strip():
                self.lines[-1], self._is_line_blank = self._line, False
