"""Reads the text of a named list, and tells whether it looks complete. It does no I/O."""

import re
from typing import NamedTuple

from sentinel.model.errors import Invalid
from sentinel.model.network import parse_network

#: A list whose last line is this is complete, however few entries it has.
END_MARK = "# end"
_COMMENT = re.compile(r"(^|\s)#.*|\A\s*;.*")
_GARBAGE = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")


class ListText(NamedTuple):
    """The parsed text of a list."""

    text: str
    #: In the file's order.
    entries: list[str]
    #: By line number.
    bad_lines: dict[int, str]

    @property
    def is_marked_complete(self) -> bool:
        return self.text.rstrip().rpartition("\n")[2].strip().lower() == END_MARK


def is_network(text: str) -> bool:
    try:
        parse_network(text)
    except Invalid:
        return False
    return True


def parse(text: str, *, networks: bool) -> ListText:
    entries, bad_lines = [], {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (entry := _COMMENT.sub("", line).strip()):
            continue
        # Only after a network, since other entries, such as commands, may hold a semicolon.
        if (comment := re.search("[;#]", entry)) and is_network(entry[: comment.start()]):
            entry = entry[: comment.start()].strip()
        elif _GARBAGE.search(entry) or (networks and not is_network(entry)):
            bad_lines[number] = entry
            continue
        entries.append(entry)
    return ListText(text, entries, bad_lines)


def without_last_line(text: str) -> str:
    """The lines that have their line break."""
    return text[: text.rfind("\n") + 1]


def why_incomplete(new: ListText, old: ListText | None) -> str | None:
    """Why the list looks like the result of a write that did not finish."""
    if new.is_marked_complete:
        return None
    if not (new.entries or new.bad_lines):
        return "it is empty"
    if not old or not (lost := set(old.entries).difference(new.entries)):
        return None
    if old.is_marked_complete:
        return f"its last line, `{END_MARK}`, is gone"
    if unfinished := new.text.removeprefix(without_last_line(new.text)):
        old_lines = [line for line in old.text.split("\n") if line.startswith(unfinished)]
        if old.text.endswith("\n") and (old_lines or len(lost) > 1):
            return "its last line has no line break"
        if old_lines and unfinished not in old_lines:
            return "it ends in the middle of a line"
    # Removing only the newest entry is an ordinary edit.
    if len(lost) > 1 and new.entries == old.entries[: len(new.entries)]:
        return f"its last {len(lost)} entries are gone"
    return None
