"""States that change part of a file."""

import re
from functools import partial

from sentinel.host.system import file_arguments as kinds
from sentinel.host.system import text_edits
from sentinel.host.system.file_content import WriteOptions, plan_edit
from sentinel.host.system.file_tree import find_ownership
from sentinel.host.system.text_lines import LineMode, Location, set_line
from sentinel.model.errors import Invalid
from sentinel.model.kinds import AbsolutePath
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.states import Changes, state


@state(example="file.replace /etc/login.defs pattern='^UMASK.*' repl='UMASK 027'")
def replace(
    ctx: Context,
    name: AbsolutePath,
    pattern: str,
    repl: kinds.Text,
    count: int = 0,
    flags: kinds.Flags = re.MULTILINE.value,
    bufsize: str = "file",
    append_if_not_found: bool = False,
    prepend_if_not_found: bool = False,
    not_found_content: kinds.Text | None = None,
    backup: kinds.Suffix = ".bak",
    show_changes: bool = True,
    ignore_if_missing: bool = False,
    backslash_literal: bool = False,
    encoding: str | None = None,
) -> Changes:
    """Replace what a regular expression matches. The file is read whole, whatever `bufsize` is."""
    if ignore_if_missing and not ctx.host.exists(name):
        return [f"{name} does not exist"]
    edit = partial(
        text_edits.replace,
        pattern=pattern,
        repl=repl,
        count=count,
        flags=flags,
        append=append_if_not_found,
        prepend=prepend_if_not_found,
        not_found_content=not_found_content,
        backslash_literal=backslash_literal,
    )
    return plan_edit(
        ctx, name, edit, WriteOptions(show_changes, backup_suffix=backup), encoding=encoding
    )


@state(example="file.line /etc/hosts mode=ensure after=localhost content='192.0.2.1 db'")
def line(
    ctx: Context,
    name: AbsolutePath,
    mode: LineMode,
    content: kinds.Text | None = None,
    match: str | None = None,
    location: Location | None = None,
    before: str | None = None,
    after: str | None = None,
    show_changes: bool = True,
    backup: bool = False,
    quiet: bool = False,
    indent: bool = True,
    create: bool = False,
    user: str | None = None,
    group: str | None = None,
    file_mode: kinds.Mode | None = None,
) -> Changes:
    """Ensure, insert, replace or delete a line. With `quiet`, a missing file is no failure."""
    if quiet and not create and not ctx.host.exists(name):
        return [f"{name} does not exist"]

    def edit(text: str) -> str:
        return set_line(
            text,
            mode,
            content,
            match=match,
            location=location,
            before=before,
            after=after,
            indent=indent,
        )

    wanted = find_ownership(ctx.host, user, group, file_mode)
    return plan_edit(
        ctx, name, edit, WriteOptions(show_changes, backup), create=create, wanted=wanted
    )


@state(example="file.comment /etc/fstab regex=^/swap")
def comment(
    ctx: Context,
    name: AbsolutePath,
    regex: str,
    char: str = "#",
    backup: kinds.Suffix = ".bak",
    ignore_missing: bool = False,
) -> Changes:
    """Put `char` before each line that matches."""
    edit = partial(text_edits.comment, regex=regex, char=char, ignore_missing=ignore_missing)
    return plan_edit(ctx, name, edit, WriteOptions(backup_suffix=backup))


@state(example="file.uncomment /etc/locale.gen regex=^en_GB")
def uncomment(
    ctx: Context, name: AbsolutePath, regex: str, char: str = "#", backup: kinds.Suffix = ".bak"
) -> Changes:
    """Take `char` from the start of each line that matches without it."""
    edit = partial(text_edits.uncomment, regex=regex, char=char)
    return plan_edit(ctx, name, edit, WriteOptions(backup_suffix=backup))


@state(example="file.keyvalue /etc/default/app key=PORT value=80 append_if_not_found=true")
def keyvalue(
    ctx: Context,
    name: AbsolutePath,
    key: str | None = None,
    value: kinds.Text | None = None,
    key_values: dict[str, kinds.Text] | None = None,
    separator: str = "=",
    append_if_not_found: bool = False,
    prepend_if_not_found: bool = False,
    show_changes: bool = True,
    ignore_if_missing: bool = False,
    count: int = 1,
    uncomment: str | None = None,
    key_ignore_case: bool = False,
    value_ignore_case: bool = False,
    create_if_missing: bool = False,
) -> Changes:
    """Set keys in a file of `key=value` lines. A key's lines past `count` go; -1 keeps all."""
    if (key is None) == (key_values is None) or (key is None) != (value is None):
        raise Invalid("give either key and value, or key_values")
    if ignore_if_missing and not create_if_missing and not ctx.host.exists(name):
        return [f"{name} does not exist"]
    values: Data = key_values if key_values is not None else {str(key): value}
    edit = partial(
        text_edits.set_keys,
        values={str(key): text_edits.one_line(value) for key, value in values.items()},
        separator=separator,
        count=count,
        uncomment=uncomment,
        append=append_if_not_found,
        prepend=prepend_if_not_found,
        key_ignore_case=key_ignore_case,
        value_ignore_case=value_ignore_case,
    )
    return plan_edit(ctx, name, edit, WriteOptions(show_changes), create=create_if_missing)
