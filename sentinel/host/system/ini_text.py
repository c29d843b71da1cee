"""Edits an INI file and keeps its comments."""

import re
from collections.abc import Container
from typing import NamedTuple

from sentinel.host.system.text_edits import line_ending
from sentinel.model.errors import Invalid

_HEADING = re.compile(r"\s*\[(.+?)\]\s*")


class _Entry(NamedTuple):
    #: None for a comment, or any other line that is kept as it is.
    key: str | None
    value: str


class Ini:
    """An INI file's text. Options before the first section are in the section named ""."""

    def __init__(self, text: str, separator: str) -> None:
        if not separator:
            raise Invalid("the separator is empty")
        self._separator, self._ending = separator, line_ending(text)
        between = r"\s" if separator.isspace() else re.escape(separator)
        self._option = re.compile(rf"\s*(\S.*?)\s*{between}\s*(.*?)\s*")
        self._sections: dict[str, list[_Entry]] = {"": []}
        entries, depth = self._sections[""], 0
        for line in re.split(r"\r?\n", text):
            indent = len(line) - len(line.lstrip())
            if not line.strip() or line.lstrip().startswith(("#", ";")):
                entries.append(_Entry(None, line))
            elif heading := _HEADING.fullmatch(line):
                entries = self._sections.setdefault(heading[1], [])
            elif entries and (last := entries[-1]).key and indent > depth:
                entries[-1] = _Entry(last.key, f"{last.value}\n{line}")
            elif option := self._option.fullmatch(line):
                entries.append(_Entry(option[1], option[2]))
                depth = indent
            else:
                entries.append(_Entry(None, line))
        for entries in self._sections.values():
            while entries and entries[-1].key is None and not entries[-1].value.strip():
                entries.pop()

    def sections(self) -> list[str]:
        return list(self._sections)

    def options(self, section: str) -> dict[str, str]:
        """Return a section's options. Of one that is there twice, the last value counts."""
        return {key: value for key, value in self._sections.get(section, ()) if key}

    def add_section(self, section: str) -> None:
        self._sections.setdefault(section, [])

    def remove_section(self, section: str) -> None:
        del self._sections[section]

    def has_only(self, section: str, key: str, value: str) -> bool:
        return {held for name, held in self._sections.get(section, ()) if name == key} == {value}

    def _commented_key(self, entry: _Entry) -> str | None:
        comment = None if entry.key else re.fullmatch(r"\s*[#;](.*)", entry.value)
        option = comment and self._option.fullmatch(comment[1])
        return option[1] if option else None

    def put(self, section: str, key: str, value: str) -> None:
        """Set an option where it is, or where it is commented out, or else at the section's end."""
        entries = self._sections.setdefault(section, [])
        places = [n for n, entry in enumerate(entries) if entry.key == key] or [
            n for n, entry in enumerate(entries) if self._commented_key(entry) == key
        ]
        self.remove(section, [key])
        at = places[0] if places else len(entries)
        if at < len(entries) and self._commented_key(entries[at]) == key:
            del entries[at]
        entries.insert(at, _Entry(key, value))

    def remove(self, section: str, keys: Container[str]) -> None:
        entries = self._sections[section]
        entries[:] = [entry for entry in entries if entry.key is None or entry.key not in keys]

    def text(self, *, spaces: bool = True) -> str:
        padded = spaces and not self._separator.isspace()
        between = f" {self._separator} " if padded else self._separator
        lines: list[str] = []
        for section, entries in self._sections.items():
            if section:
                lines += ["", f"[{section}]"] if lines else [f"[{section}]"]
            lines += [f"{key}{between}{value}" if key else value for key, value in entries]
        return "".join(f"{line}\n" for line in lines).replace("\n", self._ending)
