"""Files that commands read: plain, gzipped or standard input."""

import gzip
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from sentinel.cli.output import tell
from sentinel.model.errors import Invalid, Place, explain
from sentinel.model.values import MAX_EVENT_BYTES, parse_json

Item = TypeVar("Item")

#: JSON's escapes can make a line several times the size of its data.
_MAX_LINE_BYTES = 7 * MAX_EVENT_BYTES


@contextmanager
def open_input(name: str) -> Iterator[Any]:
    opener: Any = gzip.open if name.lower().endswith(".gz") else open
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else opener(name, "rb") as file:
            yield file
    except BrokenPipeError:
        raise
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or explain(error)
        raise Invalid(f"cannot be read: {reason}", at=Place(name)) from None


def json_lines(
    file: Any, name: str, parse: Callable[[Any], Item], errors: list[Invalid]
) -> Iterator[list[Item]]:
    """Yield the lines that have arrived so far as a batch. A bad line is reported and skipped."""
    number, rest = 0, b""
    while True:
        chunk = file.read1(1 << 18)
        *lines, rest = (rest + (chunk or b"\n")).split(b"\n")
        rest, batch = rest[: _MAX_LINE_BYTES + 1], []
        for line in lines:
            number += 1
            try:
                if len(line) > _MAX_LINE_BYTES:
                    raise Invalid(
                        f"the line is too long; an event's data may take {MAX_EVENT_BYTES:,} bytes"
                    )
                if text := line.removeprefix(b"\xef\xbb\xbf").strip():
                    batch.append(parse(parse_json(text)))
            except Invalid as error:
                at = Place("standard input" if name == "-" else name, number)
                errors[:] = [error.within(at=at)]  # Keep only the last, to bound memory.
                tell(f"sentinel: {error}")
        if batch:
            yield batch
        if not chunk:
            return
