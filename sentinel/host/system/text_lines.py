"""Puts one line, or one marked block, in its place."""

import re
from typing import Literal

from sentinel.host.system.file_arguments import compile_regex
from sentinel.host.system.file_content import split_lines
from sentinel.host.system.text_edits import line_ending, terminated
from sentinel.model.errors import Invalid, SentinelError, brief
from sentinel.plugin.states import NotYet

LineMode = Literal["ensure", "replace", "delete", "insert"]
Location = Literal["start", "end"]


def _matching_lines(lines: list[str], wanted: str) -> list[int]:
    """Return the numbers of the lines that match, as a regular expression or as plain text."""
    try:
        pattern = compile_regex(wanted, re.DOTALL)
    except Invalid:
        pattern = compile_regex(re.escape(wanted))
    return [n for n, line in enumerate(lines) if wanted in line or pattern.search(line)]


def _stripped(content: str) -> list[str]:
    return [line.strip() for line in content.split("\n")]


def _is_at(lines: list[str], content: str, start: int) -> bool:
    """Whether the content starts at this line, however it is indented."""
    wanted = _stripped(content)
    return start >= 0 and [line.strip() for line in lines[start : start + len(wanted)]] == wanted


def _find_anchor(lines: list[str], argument: str, wanted: str, content: str) -> int:
    if not (found := _matching_lines(lines, wanted)):
        raise NotYet(f"no line matches {brief(wanted)}")
    # What an earlier run added may match its own anchor, or even equal it.
    outermost = found[:1] if argument == "after" else found[-1:]
    found = [n for n in found if lines[n].strip() not in _stripped(content)] or outermost
    if len(found) > 1:
        raise SentinelError(f"`{argument}` matches {len(found)} lines, but must match one")
    return found[0]


def _find_place(
    lines: list[str], mode: LineMode, content: str, before: str | None, after: str | None
) -> tuple[slice, int] | None:
    """Return the lines to replace and the line whose indent to copy; None if nothing is to do."""
    if before is not None and after is not None:
        # One of the two is enough.
        others = [line for line in lines if line.strip() not in _stripped(content)]
        has_after, has_before = _matching_lines(others, after), _matching_lines(others, before)
        if has_after and not has_before:
            before = None
        elif has_before and not has_after:
            after = None
    above = None if after is None else _find_anchor(lines, "after", after, content)
    if before is None:
        assert above is not None
        return None if _is_at(lines, content, above + 1) else (slice(above + 1, above + 1), above)
    below, length = _find_anchor(lines, "before", before, content), len(_stripped(content))
    present = _is_at(lines, content, below - length)
    if above is not None:
        if below <= above:
            raise SentinelError("the line that `before` matches is not below that of `after`")
        if mode == "ensure" and not (present and below - length == above + 1):
            if below - above > 2:
                raise SentinelError("more than one line lies between `after` and `before`")
            return slice(above + 1, below), above
    model = max(below - 1, 0) if mode == "ensure" else below
    return None if present else (slice(below, below), model)


def _indented(content: str, model: str) -> str:
    return model[: len(model) - len(model.lstrip(" \t"))] + content.strip()


def set_line(
    text: str,
    mode: LineMode,
    content: str | None,
    match: str | None = None,
    location: Location | None = None,
    before: str | None = None,
    after: str | None = None,
    indent: bool = True,
) -> str:
    lines, ending = split_lines(text), line_ending(text)
    # Do this before `content` is edited, which loses the marks on an event's text.
    wanted = match or content
    if mode == "delete":
        if not wanted:
            raise Invalid("mode delete needs match or content")
        gone = set(_matching_lines(lines, wanted))
        return "".join(line for n, line in enumerate(lines) if n not in gone)
    if content is None:
        raise Invalid(f"mode {mode} needs content")
    content = re.sub(r"\r?\n", ending, content.rstrip("\r\n"))

    def indented_like(model: int) -> str:
        return (_indented(content, lines[model]) if indent and lines else content) + ending

    def keep_final_ending(new: str) -> str:
        """A file that had no final line break gets none."""
        return new if text == terminated(text) else new.removesuffix(ending)

    if mode == "replace":
        if not wanted:
            raise Invalid("mode replace needs match")
        if "\n" in content and content in text:
            return text
        for n in _matching_lines(lines, wanted):
            lines[n] = indented_like(n)
            # Stop if the new line matches too: a later run would never get past it.
            if _matching_lines([lines[n]], wanted):
                break
        return keep_final_ending("".join(lines))
    if mode == "insert" and location == "start":
        return text if _is_at(lines, content, 0) else content + ending + text
    if mode == "insert" and location == "end":
        present = _is_at(lines, content, len(lines) - len(_stripped(content)))
        return text if present else keep_final_ending(terminated(text, ending) + indented_like(-1))
    if before is None and after is None:
        others = ", or location" if mode == "insert" else ""
        raise Invalid(f"mode {mode} needs before or after{others}")
    if not (found := _find_place(lines, mode, content, before, after)):
        return text
    place, model = found
    head, tail = "".join(lines[: place.start]), "".join(lines[place.stop :])
    return keep_final_ending(terminated(head, ending) + indented_like(model) + tail)


def set_block(
    text: str,
    start: str,
    end: str,
    content: str,
    *,
    append: bool = False,
    prepend: bool = False,
    before_match: str | None = None,
    after_match: str | None = None,
    append_newline: bool | None = None,
) -> str:
    """With `append_newline` unset, the content gets a final line break only if it has none."""
    if sum(map(bool, (append, prepend, before_match, after_match))) > 1:
        raise Invalid("give only one place for a block that is not found")
    if not start or not end or start in content or end in content:
        raise Invalid("a marker is empty, or is part of the content")
    lines, ending = split_lines(text), line_ending(text)
    if append_newline or (append_newline is None and not content.endswith("\n")):
        content += "\n"
    body = re.sub(r"\r?\n", ending, content)
    kept, inside, found = [], False, False
    for line in lines:
        if not inside:
            kept.append(line)
            inside = start in line
        elif end in line:
            kept.append(body + terminated(line[line.index(end) :], ending))
            inside, found = False, True
    if inside:
        raise SentinelError(f"the block that starts with {brief(start)} has no {brief(end)}")
    if found:
        new = "".join(kept)
        return text if new == terminated(text, ending) else new
    if wanted := before_match or after_match:
        pattern = compile_regex(wanted)
        offset = 1 if after_match else 0
        hits = (n + offset for n, line in enumerate(lines) if pattern.search(line))
        at = next(hits, None)
    else:
        at = len(lines) if append else 0 if prepend else None
    if at is None:
        raise NotYet(f"there is no block that starts with {brief(start)}, and no place to add it")
    block = f"{start}{ending}{body}{end}{ending}"
    return terminated("".join(lines[:at]), ending) + block + "".join(lines[at:])
