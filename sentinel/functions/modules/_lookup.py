"""What the grains, pillar and config functions share."""

from typing import Any

from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import Invalid
from sentinel.model.nested_data import merge
from sentinel.model.values import traverse

ABSENT: Any = object()


def filter_by(table: Any, value: Any, extra: Any, default: Any, base: Any) -> Any:
    """The entry whose key matches the value, over the `base` entry and under `extra`."""
    if not isinstance(table, dict):
        raise Invalid("the table to choose from is not a mapping")
    values = value if isinstance(value, list) else [value]
    matching = (
        entry
        for each in values
        for key, entry in table.items()
        if glob_matcher(str(key))(str(each))
    )
    chosen = next((entry for entry in matching if entry is not None), table.get(default))
    if base and base in table:
        chosen = (
            merge(table[base], chosen)
            if isinstance(table[base], dict) and chosen is not None
            else table[base]
            if chosen is None
            else chosen
        )
    if not extra:
        return chosen
    return extra if chosen is None else merge(chosen, extra)


def has(data: Any, key: Any, delimiter: str = ":") -> bool:
    return traverse(data, key, ABSENT, delimiter) is not ABSENT
