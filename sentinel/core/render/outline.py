"""Works out a template's YAML without an event, so that a rule can be checked when it loads."""

from collections.abc import Iterator

from jinja2 import nodes

from sentinel.core.render.binding import placeholder

_MAX_BRANCHES = 16


def is_straight(tree: nodes.Template) -> bool:
    """Whether the template yields the same skeleton for every event."""
    simple = all(isinstance(node, nodes.Output) for node in tree.body)
    return simple and not any(_may_yield_operator_text(node) for node in _expressions(tree))


def _expressions(tree: nodes.Template) -> Iterator[nodes.Node]:
    for output in tree.find_all(nodes.Output):
        yield from output.nodes


def _may_yield_operator_text(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const | nodes.CondExpr | nodes.Or | nodes.And)


def outlines(tree: nodes.Template) -> list[tuple[str, int]]:
    """Skeletons that together cover the branches of each `if`, with their placeholder counts."""
    widest = max((len(node.elif_) + 2 for node in tree.find_all(nodes.If)), default=1)
    branches = range(min(widest, _MAX_BRANCHES))
    return list(dict.fromkeys(_skeleton(_outputs(tree.body, branch)) for branch in branches))


def _skeleton(outputs: Iterator[nodes.Node]) -> tuple[str, int]:
    lines, count = [""], 0
    for node in outputs:
        if not isinstance(node, nodes.TemplateData):
            lines[-1] += placeholder(count)
            count += 1
            continue
        first, *rest = node.data.split("\n")
        lines[-1] += first
        if rest:
            # Make up for lines that were left out, so that errors name the right one.
            lines += [""] * (node.lineno - len(lines)) + rest
    return "\n".join(lines), count


def _outputs(body: list[nodes.Node], branch: int) -> Iterator[nodes.Node]:
    for node in body:
        if isinstance(node, nodes.Output):
            yield from node.nodes
        elif isinstance(node, nodes.If):
            choices = [node.body, *(other.body for other in node.elif_), node.else_]
            # With no such branch here, look further inside the first.
            yield from _outputs(choices[min(branch, len(choices) - 1)] or node.body, branch)
        elif isinstance(node, nodes.For | nodes.With):
            yield from _outputs(node.body, branch)
