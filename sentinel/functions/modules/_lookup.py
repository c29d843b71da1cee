"""What the grains, pillar and config functions share."""

from typing import Any

from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import Invalid
from sentinel.model.nested_data import merge

ABSENT: Any = object()


def filter_by(table: Any, value: Any, extra: Any, default: Any, base: Any) -> Any:
    """Return the entry whose key matches the value, merged over `base` and under `extra`."""
    if not isinstance(table, dict):
        raise Invalid("the table to choose from is not a mapping")
    values = value if isinstance(value, list) else [value]
    matching = (table[key] for each in values for key in table if glob_matcher(str(key))(str(each)))
    chosen = next((entry for entry in matching if entry is not None), table.get(default))
    if base and base in table:
        if chosen is None:
            chosen = table[base]
        elif isinstance(table[base], dict):
            chosen = merge(table[base], chosen)
    if not extra:
        return chosen
    return extra if chosen is None else merge(chosen, extra)
