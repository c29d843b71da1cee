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
    encoding: str | None = None,
    *,
    options: text_edits.ReplaceOptions,
) -> Changes:
    """Replace what a regular expression matches. The file is read whole, whatever `bufsize` is."""
    if options.ignore_if_missing and not ctx.host.exists(name):
        return [f"{name} does not exist"]

    def edit(text: str) -> str:
        return text_edits.replace(text, pattern, repl, count, flags, options)

    write = WriteOptions(options.show_changes, backup_suffix=options.backup)
    return plan_edit(ctx, name, edit, write, encoding=encoding)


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
        return set_line(text, mode, content, match, location, before, after, indent)

    wanted = find_ownership(ctx.host, user, group, file_mode)
    write = WriteOptions(show_changes, backup)
    return plan_edit(ctx, name, edit, write, create=create, wanted=wanted)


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
    show_changes: bool = True,
    ignore_if_missing: bool = False,
    create_if_missing: bool = False,
    *,
    options: text_edits.KeyOptions,
) -> Changes:
    """Set keys in a file of `key=value` lines. Only `count` lines of a key stay; -1 keeps all."""
    if (key is None) == (key_values is None) or (key is None) != (value is None):
        raise Invalid("give either key and value, or key_values")
    if ignore_if_missing and not create_if_missing and not ctx.host.exists(name):
        return [f"{name} does not exist"]
    values: Data = key_values if key_values is not None else {str(key): value}
    values = {str(key): text_edits.one_line(value) for key, value in values.items()}
    edit = partial(text_edits.set_keys, values=values, options=options)
    return plan_edit(ctx, name, edit, WriteOptions(show_changes), create=create_if_missing)
