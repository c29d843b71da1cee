"""States that change part of a file."""

import re
from functools import partial
from itertools import zip_longest

from sentinel.host.system import file_arguments as kinds
from sentinel.host.system import text_edits
from sentinel.host.system.file_content import WriteOptions, plan_edit
from sentinel.host.system.file_sources import first_source, render_source
from sentinel.host.system.file_tree import find_ownership
from sentinel.host.system.text_lines import LineMode, Location, set_block, set_line
from sentinel.model.errors import Invalid
from sentinel.model.kinds import AbsolutePath
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup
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


class _Sources(ArgumentGroup):
    source: kinds.Sources | None = None
    source_hash: kinds.Url | None = None
    template: kinds.Template = True
    sources: list[kinds.Url] | None = None
    source_hashes: list[kinds.Url] | None = None
    defaults: kinds.Variables | None = None
    context: kinds.Variables | None = None

    def fetch(self, ctx: Context) -> list[str]:
        """Return the text of the first of `source` that exists, or of each of `sources`."""
        urls, hashes = self.sources or [], self.source_hashes or []
        if self.source and urls:
            raise Invalid("give either source or sources")
        if len(hashes) > len(urls):
            raise Invalid("there are more source_hashes than sources")
        choices = [self.source] if self.source else [[pair] for pair in zip_longest(urls, hashes)]
        found = [first_source(ctx, choice, self.source_hash) for choice in choices]
        if not self.template:
            return [each.text() for each in found]
        return [render_source(ctx, each, {}, self.defaults, self.context) for each in found]


def _text_or_sources(text: list[str] | None, fetched: list[str]) -> list[str]:
    if (text is not None) == bool(fetched):
        raise Invalid("give either text, or source or sources")
    return text or fetched


@state(example="file.append /etc/motd text='Authorised use only'")
def append(
    ctx: Context,
    name: AbsolutePath,
    text: kinds.Lines | None = None,
    makedirs: bool = False,
    ignore_whitespace: bool = True,
    show_changes: bool = True,
    *,
    origin: _Sources,
) -> Changes:
    """Append each text that the file lacks. A source is rendered as a template; `text` is not."""
    chunks = _text_or_sources(text, origin.fetch(ctx))
    edit = partial(text_edits.append, chunks=chunks, ignore_whitespace=ignore_whitespace)
    return plan_edit(ctx, name, edit, WriteOptions(show_changes), create=True, makedirs=makedirs)


@state(example="file.prepend /etc/motd text='Authorised use only'")
def prepend(
    ctx: Context,
    name: AbsolutePath,
    text: kinds.Lines | None = None,
    makedirs: bool = False,
    header: bool = False,
    show_changes: bool = True,
    *,
    origin: _Sources,
) -> Changes:
    """Prepend each text that the file lacks, or with `header`, that it does not start with."""
    chunks = _text_or_sources(text, origin.fetch(ctx))
    edit = partial(text_edits.prepend, chunks=chunks, header=header)
    return plan_edit(ctx, name, edit, WriteOptions(show_changes), create=True, makedirs=makedirs)


@state(example="file.blockreplace /etc/hosts content='192.0.2.1 db' append_if_not_found=true")
def blockreplace(
    ctx: Context,
    name: AbsolutePath,
    marker_start: str = "#-- start managed zone --",
    marker_end: str = "#-- end managed zone --",
    content: kinds.Text = "",
    append_if_not_found: bool = False,
    prepend_if_not_found: bool = False,
    backup: kinds.Suffix = ".bak",
    show_changes: bool = True,
    append_newline: bool | None = None,
    insert_before_match: str | None = None,
    insert_after_match: str | None = None,
    *,
    origin: _Sources,
) -> Changes:
    """Set the text between two marker lines to `content`, followed by that of any sources."""
    edit = partial(
        set_block,
        start=marker_start,
        end=marker_end,
        content=content + "".join(origin.fetch(ctx)),
        append=append_if_not_found,
        prepend=prepend_if_not_found,
        before_match=insert_before_match,
        after_match=insert_after_match,
        append_newline=append_newline,
    )
    return plan_edit(ctx, name, edit, WriteOptions(show_changes, backup_suffix=backup))
