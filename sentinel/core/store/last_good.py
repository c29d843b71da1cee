"""Keeps the last good version of configuration on disk, so that it outlasts a restart."""

import contextlib
from pathlib import Path

import msgspec

from sentinel.core.atomic_write import replace_file
from sentinel.model.errors import Invalid, Place, SentinelError, explain


class LastGood:
    """Texts by name, saved in one file. Without a file they are kept only in memory."""

    def __init__(self, file: Path | None = None, *, read_only: bool = False) -> None:
        self._file = None if read_only else file
        self.texts: dict[str, str] = {}
        if file:
            # If it is missing or damaged, there is no earlier version to fall back on.
            with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
                self.texts = msgspec.msgpack.decode(file.read_bytes(), type=dict[str, str])
        self._saved = self.texts

    def replace_all(self, texts: dict[str, str]) -> list[Invalid]:
        """Replace all texts. A failure to save them is returned, not raised."""
        self.texts = texts
        if self._file and texts != self._saved:
            try:
                replace_file(self._file, msgspec.msgpack.encode(texts))
            except (OSError, SentinelError) as error:
                reason = error.strerror if isinstance(error, OSError) else explain(error)
                hint = "make room on that disk, and then save a configuration file again"
                message = f"the last good configuration cannot be saved: {reason}"
                return [Invalid(message, hint=hint, at=Place(str(self._file)))]
            self._saved = texts
        return []
