"""Label selectors, as policies and budgets have them."""

from sentinel.model.values import Data


def _holds(expression: Data, labels: Data) -> bool:
    key, operator = expression["key"], expression["operator"]
    if operator in ("In", "NotIn"):
        return (labels.get(key) in expression["values"]) == bool(operator == "In")
    return (key in labels) == bool(operator == "Exists")


def selects(selector: Data | None, pod: Data) -> bool:
    """An empty selector takes every pod, and a missing one none."""
    labels = pod["metadata"].get("labels", {})
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(_holds(each, labels) for each in selector.get("matchExpressions", ()))
    )
