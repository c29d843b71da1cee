"""States that add text to a file, from their arguments or from sources."""

from functools import partial
from itertools import zip_longest

from sentinel.host.system import file_arguments as kinds
from sentinel.host.system import text_edits
from sentinel.host.system.file_content import WriteOptions, plan_edit
from sentinel.host.system.file_sources import first_source, render_source
from sentinel.host.system.text_lines import set_block
from sentinel.model.errors import Invalid
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup
from sentinel.plugin.states import Changes, state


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
    edit = partial(
        text_edits.prepend, chunks=_text_or_sources(text, origin.fetch(ctx)), header=header
    )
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
