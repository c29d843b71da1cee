"""Edits of a file's text. Each gives the text back as it was if there is nothing to do."""

import re
from collections.abc import Mapping, Sequence

from sentinel.host.system.file_arguments import Suffix, Text, compile_regex, with_event_text_escaped
from sentinel.host.system.file_content import split_lines
from sentinel.model.errors import Invalid, brief
from sentinel.plugin.functions import ArgumentGroup
from sentinel.plugin.states import NotYet


def line_ending(text: str) -> str:
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


def terminated(text: str, ending: str = "\n") -> str:
    return text if not text or text.endswith("\n") else text + ending


def one_line(value: str) -> str:
    """Refuse a line break in an option's value, where it would start another option."""
    if "\n" in (value := value.strip()) or "\r" in value:
        raise Invalid("a value holds a line break", hint="use file.managed or file.blockreplace")
    return value


def _require_one_place(append: bool, prepend: bool) -> None:
    if append and prepend:
        raise Invalid("append_if_not_found and prepend_if_not_found exclude each other")


class ReplaceOptions(ArgumentGroup):
    """The keyword arguments that the function and the state `file.replace` share."""

    append_if_not_found: bool = False
    prepend_if_not_found: bool = False
    not_found_content: Text | None = None
    backup: Suffix = ".bak"
    show_changes: bool = True
    ignore_if_missing: bool = False
    backslash_literal: bool = False


def replace(
    text: str, pattern: str, repl: str, count: int, flags: int, options: ReplaceOptions
) -> str:
    append, prepend = options.append_if_not_found, options.prepend_if_not_found
    _require_one_place(append, prepend)
    escaped = with_event_text_escaped(repl, replacement=True)
    template = repl.replace("\\", "\\\\") if options.backslash_literal else escaped
    regex = compile_regex(pattern, flags)
    try:
        new, matches = regex.subn(template, text, count)
    except (re.error, IndexError) as error:
        raise Invalid(f"{brief(repl)} is not a valid replacement: {error}") from None
    if matches or not (append or prepend):
        return new
    added = repl if options.not_found_content is None else options.not_found_content
    if re.search(f"^{re.escape(added)}\r?$", text, re.MULTILINE):
        return text
    new = f"{terminated(text)}{added}\n" if append else f"{added}\n{text}"
    # If the pattern matches what was added, the next run would change it again.
    settled = regex.sub(template, new, count)
    return settled if regex.sub(template, settled, count) == settled else new


def _contains_lines(text: str, chunk: str) -> bool:
    """Whether the chunk is there as whole lines, however it is spaced."""
    words = r"\s*".join(map(re.escape, chunk.split()))
    return not words or bool(re.search(rf"^[^\S\n]*{words}[^\S\n]*$", text, re.MULTILINE))


def _as_lines(chunks: Sequence[str]) -> str:
    return "".join(f"{line}\n" for chunk in chunks for line in chunk.splitlines())


def _contains_exactly(text: str, chunk: str) -> bool:
    """Whether the chunk is there as it was given, or as it would be written."""
    return chunk in text or _as_lines([chunk]) in text


def append(text: str, chunks: Sequence[str], *, ignore_whitespace: bool = True) -> str:
    def present(chunk: str) -> bool:
        return _contains_lines(text, chunk) if ignore_whitespace else _contains_exactly(text, chunk)

    added = _as_lines([chunk for chunk in chunks if not present(chunk)])
    return terminated(text) + added if added else text


def prepend(text: str, chunks: Sequence[str], *, header: bool = False) -> str:
    if header:
        added = _as_lines(chunks)
        return text if terminated(text).replace("\r\n", "\n").startswith(added) else added + text
    return _as_lines([chunk for chunk in chunks if not _contains_lines(text, chunk)]) + text


def comment(text: str, regex: str, char: str, *, ignore_missing: bool = False) -> str:
    pattern, lines = compile_regex(regex), split_lines(text)
    chosen = [not line.lstrip().startswith(char) and pattern.search(line) for line in lines]
    bare = (line.replace(char, "", 1) for line in lines if line.lstrip().startswith(char))
    already_commented = any(pattern.search(line) or pattern.search(line.lstrip()) for line in bare)
    if not (any(chosen) or already_commented or ignore_missing):
        raise NotYet(f"no line matches {brief(regex)}")
    return "".join(char + line if hit else line for line, hit in zip(lines, chosen, strict=True))


def uncomment(text: str, regex: str, char: str) -> str:
    pattern, lines = compile_regex(regex), []
    marks, found = re.compile(f"^(?:{re.escape(char)})+"), False
    for line in split_lines(text):
        bare = marks.sub("", line)
        hit = pattern.search(bare) or pattern.search(bare.lstrip())
        matches = bool(hit) and not bare.lstrip().startswith(char)
        lines.append(bare if matches else line)
        found |= matches
    if not found:
        raise NotYet(f"no line matches {brief(regex)}")
    return "".join(lines)


class KeyOptions(ArgumentGroup):
    """How `file.keyvalue` recognises and adds its lines."""

    separator: str = "="
    append_if_not_found: bool = False
    prepend_if_not_found: bool = False
    count: int = 1
    uncomment: str | None = None
    key_ignore_case: bool = False
    value_ignore_case: bool = False


def set_keys(text: str, values: Mapping[str, str], options: KeyOptions) -> str:
    """Set each key's value. A key's lines past the first `count` are removed; -1 keeps them all."""
    append, prepend = options.append_if_not_found, options.prepend_if_not_found
    _require_one_place(append, prepend)
    if not (separator := options.separator):
        raise Invalid("the separator is empty")
    fold_key = str.lower if options.key_ignore_case else str
    fold_value = str.lower if options.value_ignore_case else str
    keys, seen = {fold_key(key): key for key in values}, dict.fromkeys(values, 0)
    ending, lines = line_ending(text), []
    for line in split_lines(text):
        bare = line.lstrip(f" \t{options.uncomment or ''}")
        commented = bare != line.lstrip(" \t")
        name, separated, value = bare.partition(separator)
        if not separated or (key := keys.get(fold_key(name))) is None:
            lines.append(line)
        elif seen[key] == options.count:
            lines += [line] if commented else []
        else:
            seen[key] += 1
            is_correct = not commented and fold_value(value.strip()) == fold_value(values[key])
            lines.append(line if is_correct else f"{name}{separator}{values[key]}{ending}")
    missing = [f"{key}{separator}{values[key]}{ending}" for key in values if not seen[key]]
    if missing and append:
        return terminated("".join(lines), ending) + "".join(missing)
    return "".join([*reversed(missing), *lines] if prepend else lines)
