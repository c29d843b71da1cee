"""Takes secrets, and the fields that an operator names, out of what leaves the master."""

from collections.abc import Iterable, Sequence
from typing import Any

from sentinel.core.secrets.masking import MASK, Masker
from sentinel.core.secrets.patterns import mask_by_pattern, may_hold_secret
from sentinel.core.targeting import glob_matcher
from sentinel.model.values import Data, to_json
from sentinel.plugin.registry import safety_of


class Redactor:
    """Masks event data and texts before they are sent to a destination."""

    def __init__(self, known: Iterable[str] = (), fields: Sequence[str] = ()) -> None:
        """`known` are secrets by value. `fields` are paths with globs, like `*.hash`."""
        self._known = Masker(known)
        self._paths = [field.removeprefix("data.").split(".") for field in fields]

    def data(self, data: Data) -> Data:
        data = dict(self._known.mask(data))
        if may_hold_secret(to_json(data)):
            data = mask_by_pattern(data)
        if "fun" in data and safety_of(str(data["fun"])[:200]).never_forwarded:
            data |= dict.fromkeys(data.keys() & {"arg", "fun_args", "return"}, MASK)
        for path in self._paths:
            data = _mask_path(data, path)
        return data

    def value(self, value: Any) -> Any:
        return mask_by_pattern(self._known.mask(value))


def _mask_path(value: Any, path: list[str]) -> Any:
    if isinstance(value, list):
        return [_mask_path(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    matches, rest = glob_matcher(path[0]), path[1:]
    return {
        key: (_mask_path(item, rest) if rest else MASK) if matches(key) else item
        for key, item in value.items()
    }
