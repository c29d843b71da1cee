"""Merging and looking into nested data, as Salt's files expect."""

import copy
from collections.abc import Mapping
from typing import Any, Literal

from sentinel.model.errors import Invalid

Strategy = Literal["smart", "recurse", "overwrite", "list", "none"]


def update(base: dict[Any, Any], later: Mapping[Any, Any], *, merge_lists: bool = False) -> Any:
    """Changes and returns `base`. Lists are replaced, or with `merge_lists` gain what they lack."""
    if not isinstance(base, dict) or not isinstance(later, Mapping):
        raise Invalid("only mappings can be merged")
    for key, value in later.items():
        earlier = base.get(key)
        if isinstance(earlier, dict) and isinstance(value, Mapping):
            update(earlier, value, merge_lists=merge_lists)
        elif merge_lists and isinstance(earlier, list) and isinstance(value, list):
            base[key] = [*earlier, *(item for item in value if item not in earlier)]
        else:
            base[key] = value
    return base


def merge(base: Any, later: Any, strategy: Strategy = "recurse", merge_lists: bool = False) -> Any:
    """Return a new mapping with `later` merged over `base`."""
    if strategy == "list":
        return {key: [value, later[key]] if key in later else value for key, value in base.items()}
    result = copy.deepcopy(base)
    if strategy == "overwrite":
        result.update((key, value) for key, value in later.items() if key in base)
    return update(result, later, merge_lists=merge_lists)
