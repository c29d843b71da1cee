"""Parses YAML into values that know their line numbers, within limits on size and nesting.

It builds them from the parser's events, since PyYAML's own tree builder recurses without limit. In
Sentinel's own files, keys are always text.
"""

import binascii
import codecs
import copy
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from sentinel.core.config.scalars import plain_scalar, salt_scalar
from sentinel.model.errors import Invalid, Place
from sentinel.model.values import to_text

MAX_FILE_BYTES = 4 << 20
MAX_NESTING = 40
MAX_NODES = 500_000
#: A short text may expand to fewer values than that, so that its cost follows from its length.
_BASE_NODES = 10_000
_NODES_PER_CHARACTER = 2

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"


class Map(dict[str, Any]):
    """A mapping that knows where it, and each of its keys, was written."""

    def __init__(self, at: Place) -> None:
        super().__init__()
        self.at = at
        self.places: dict[str, Place] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Map":
        duplicate = Map(self.at)
        duplicate.update((key, copy.deepcopy(value, memo)) for key, value in self.items())
        duplicate.places.update(self.places)
        return duplicate

    def put(self, key: str, value: Any, at: Place) -> None:
        self[key] = value
        self.places[key] = at

    def only_keys(self, keys: Iterable[str]) -> "Map":
        """A copy with only these keys."""
        selected = Map(self.at)
        for key in keys:
            selected.put(key, self[key], self.places[key])
        return selected

    def absorb(self, other: "Map") -> None:
        self.update(other)
        self.places.update(other.places)


def place_of(node: object, key: str | None = None) -> Place | None:
    if not isinstance(node, Map):
        return None
    return node.places.get(key, node.at) if key is not None else node.at


def with_place(value: Any, at: Place) -> Any:
    """Turn plain mappings into `Map`s, as if all their keys had been read at `at`."""
    if isinstance(value, dict):
        node = Map(at)
        for key, item in value.items():
            node.put(key, with_place(item, at), at)
        return node
    return [with_place(item, at) for item in value] if isinstance(value, list) else value


def read_text(path: Path) -> str:
    at = Place(str(path))
    try:
        if path.exists() and not path.is_file():
            raise Invalid("is not a regular file", at=at)
        with path.open("rb") as file:
            return decode_text([file.read(MAX_FILE_BYTES + 1)], str(path))
    except OSError as error:
        raise Invalid(f"cannot be read: {error.strerror}", at=at) from None


def decode_text(chunks: Iterable[bytes], file: str) -> str:
    """A text file however it was saved: with a byte-order mark, in UTF-16, with any line ends."""
    raw = b""
    for chunk in chunks:
        if len(raw := raw + chunk) > MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES >> 20
            raise Invalid(f"is larger than {limit} MiB", hint="split it", at=Place(file))
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        at = Place(file, raw.count(b"\n", 0, error.start) + 1)
        raise Invalid("is not UTF-8 text", hint="save the file as UTF-8", at=at) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


class ExpandsTooFar(Invalid):
    """The text is valid YAML, but too large once its aliases are expanded."""


class _Anchored(NamedTuple):
    """A value that has an anchor, with its size and the levels of nesting below it."""

    value: Any
    nodes: int
    characters: int
    levels: int


class _Builder:
    """Builds values from the parser's events, by the rules for Sentinel's own files."""

    _tags: tuple[str | None, ...] = (None, f"{_TAG}str")

    def __init__(self, text: str, file: str, lines: Sequence[int]) -> None:
        self._text = text
        self._lines = lines
        self._file = file
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._anchors: dict[str, _Anchored] = {}
        self._max_nodes = min(MAX_NODES, _BASE_NODES + _NODES_PER_CHARACTER * len(text))
        #: The size so far, with aliases expanded, and the deepest level in the current node.
        self._nodes = self._characters = self._deepest = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._node(next(self._events), 0)

    def _at(self, event: Any) -> Place:
        return self.place(event.start_mark.line + 1)

    def place(self, line: int) -> Place:
        """The place of a line. If a template made the text, this is the line in the template."""
        lines = self._lines
        return Place(self._file, lines[min(line, len(lines)) - 1] if lines and line else line)

    def _node(self, event: Any, depth: int) -> Any:
        nodes_before, characters_before, deepest_before = (
            self._nodes,
            self._characters,
            self._deepest,
        )
        self._deepest = depth
        if isinstance(event, yaml.AliasEvent):
            value = self._alias(event)
        else:
            self._nodes += 1
            self._characters += len(getattr(event, "value", ""))
            self._check_limits(event)
            value = self._build_value(event, depth)
        if event.anchor:
            nodes, characters = self._nodes - nodes_before, self._characters - characters_before
            self._anchors[event.anchor] = _Anchored(value, nodes, characters, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _alias(self, event: Any) -> Any:
        """An alias costs nothing here, but whatever uses the value walks or copies it each time."""
        if not (anchored := self._anchors.get(event.anchor)):
            hint = "put quotes round a value that starts with *"
            raise Invalid(f"*{event.anchor} names no anchor", hint=hint, at=self._at(event))
        self._nodes += anchored.nodes
        self._characters += anchored.characters
        self._deepest += anchored.levels
        self._check_limits(event)
        return anchored.value

    def _check_limits(self, event: Any) -> None:
        if self._deepest > MAX_NESTING:
            raise Invalid(f"is nested more than {MAX_NESTING} levels deep", at=self._at(event))
        if self._nodes > self._max_nodes:
            size = f"{self._max_nodes:,} values"
        elif self._characters > len(self._text) + MAX_FILE_BYTES:
            size = f"{MAX_FILE_BYTES >> 20} MiB of repeated text"
        else:
            return
        hint = "each alias counts as all that it repeats; use fewer, or split the file"
        raise ExpandsTooFar(f"expands to more than {size}", hint=hint, at=self._at(event))

    def _build_value(self, event: Any, depth: int) -> Any:
        if event.tag not in self._tags:
            raise Invalid(
                f"the YAML tag {event.tag} is not supported",
                hint="put quotes round a value that starts with !",
                at=self._at(event),
            )
        if isinstance(event, yaml.ScalarEvent):
            return self._scalar(event)
        if isinstance(event, yaml.SequenceStartEvent):
            items = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                items.append(self._node(item, depth + 1))
            return items
        if self._text.startswith("{{", event.start_mark.index):
            return self._unquoted_template(event)
        return self._mapping(event, depth)

    def _scalar(self, event: Any) -> Any:
        return event.value if event.style or event.tag else plain_scalar(event.value)

    def _key(self, event: Any) -> Any:
        return event.value

    def _unquoted_template(self, start: Any) -> str:
        """Read an unquoted `{{ x }}` as text. YAML would take it for two nested mappings."""
        for depth, event in self._events_with_depth():
            if not depth:
                self._characters += event.end_mark.index - start.start_mark.index
                return self._text[start.start_mark.index : event.end_mark.index]
        raise AssertionError("the parser closes every mapping")

    def _events_with_depth(self) -> Iterator[tuple[int, Any]]:
        depth = 1
        for event in self._events:
            depth += isinstance(event, yaml.MappingStartEvent)
            depth -= isinstance(event, yaml.MappingEndEvent)
            if depth > MAX_NESTING:
                raise Invalid(f"is nested more than {MAX_NESTING} levels deep", at=self._at(event))
            yield depth, event

    def _mapping(self, start: Any, depth: int) -> Map:
        inherited, explicit = Map(self._at(start)), Map(self._at(start))
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            at = self._at(key)
            if not isinstance(key, yaml.ScalarEvent):
                raise Invalid("a key must be plain text", hint="put quotes round it", at=at)
            self._characters += len(key.value)
            value = self._node(next(self._events), depth + 1)
            if key.value == "<<" and not key.style:
                for parent in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(parent, Map):
                        raise Invalid("<< merges only mappings", at=at)
                    inherited.absorb(parent)
            elif (name := self._key(key)) in explicit:
                first = explicit.places[name].line
                raise Invalid(
                    f"{key.value!r} is given twice", hint=f"the first is on line {first}", at=at
                )
            else:
                explicit.put(name, value, at)
        inherited.absorb(explicit)
        return inherited


class _SaltBuilder(_Builder):
    """Builds values as Salt reads them: YAML 1.1 scalars, typed keys and a few tags."""

    _names = ("str", "python/unicode", "python/str", "binary", "int", "float", "bool", "null")
    _tags = (None, "!", *(_TAG + name for name in _names))

    def _scalar(self, event: Any) -> Any:
        kind = (event.tag or "").removeprefix(_TAG)
        if kind == "binary":
            return to_text(binascii.a2b_base64(event.value))
        is_text = kind.endswith(("str", "unicode")) or (event.style and kind in ("", "!"))
        return event.value if is_text else salt_scalar(event.value)

    def _key(self, event: Any) -> Any:
        return self._scalar(event)


def parse_salt_yaml(text: str, file: str, lines: Sequence[int] = ()) -> Any:
    """One document, read as Salt reads it; None if it is empty."""
    documents = parse_documents(text, file, _SaltBuilder, lines)
    if len(documents) > 1:
        raise Invalid("holds more than one YAML document", at=Place(file, 1))
    return documents[0] if documents else None


def parse_documents(
    text: str, file: str, dialect: type[_Builder] = _Builder, lines: Sequence[int] = ()
) -> list[Any]:
    """Parse the YAML documents in the text, and leave out the empty ones."""
    builder = dialect(text, file, lines)
    try:
        return [document for document in builder.documents() if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        source = "".join(text.split("\n")[line - 1 : line])
        if "\t" in source:
            hint = "indent with spaces, not tabs"
        elif source.startswith("```"):
            hint = "take out the ``` lines"
        elif "\xa0" in text:
            hint = "the file holds no-break spaces, as pasted text may; type ordinary ones"
        elif "{{" in source or "{%" in source:
            hint = "put quotes round a value that holds a template"
        else:
            hint = "check the indentation, quotes and brackets up to this line"
        raise Invalid(
            f"not valid YAML: {error.problem}", hint=hint, at=builder.place(line)
        ) from None
    except yaml.reader.ReaderError as error:
        at = builder.place(text.encode().count(b"\n", 0, error.position) + 1)
        raise Invalid("holds a control character", hint="save it as plain text", at=at) from None


def parse_mapping(text: str, file: str) -> Map:
    documents = parse_documents(text, file) or [Map(Place(file, 1))]
    if len(documents) > 1 or not isinstance(documents[0], Map):
        raise Invalid("must hold one mapping of `key: value` lines", at=Place(file, 1))
    return documents[0]


def read_mapping(path: Path) -> Map:
    return parse_mapping(read_text(path), str(path))


def files_in_all(folders: Iterable[Path], errors: list[Invalid], *suffixes: str) -> Iterator[Path]:
    """Like `files_in` for each folder. One that cannot be read is added to `errors`."""
    for folder in folders:
        try:
            yield from files_in(folder, *suffixes)
        except OSError as error:
            errors.append(Invalid(f"cannot be read: {error.strerror}", at=Place(str(folder))))


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """The files of a drop-in folder in order, without editors' hidden ones."""
    if not folder.is_dir():
        return []
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith((".", "#"))
    )
