"""Options in INI files, and in files of `key value` lines."""

from collections.abc import Callable
from typing import Any

from sentinel.host.system.file_arguments import Variables
from sentinel.host.system.file_content import SECRET, WriteOptions, is_secret_file, plan_edit
from sentinel.host.system.ini_text import Ini
from sentinel.host.system.text_edits import one_line
from sentinel.model.errors import Invalid
from sentinel.model.kinds import AbsolutePath, coerce
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Changes, state

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


class _Format(ArgumentGroup):
    separator: str = "="
    encoding: str | None = None


def _plan(
    ctx: Context, name: str, form: _Format, amend: Callable[[Ini], Data], spaces: bool = True
) -> Changes:
    """Plan an edit. `amend` returns what it changed; if nothing, the file keeps its layout."""
    shown: Data = {}

    def edit(text: str) -> str:
        shown.update(amend(ini := Ini(text, form.separator)))
        return ini.text(spaces=spaces) if shown else text

    options = WriteOptions(show_changes=False)
    planned = list(plan_edit(ctx, name, edit, options, create=True, encoding=form.encoding))
    if shown and is_secret_file(ctx.host, name):
        shown = {"diff": SECRET}
    return [change._replace(shown=shown) for change in planned if shown]


def _set_options(ini: Ini, section: str, wanted: Data, strict: bool) -> Data:
    old, shown = ini.options(section), {}
    values = {one_line(str(key)): one_line(str(value)) for key, value in wanted.items()}
    for key, value in values.items():
        if not ini.has_only(section, key, value):
            ini.put(section, key, value)
            shown[key] = {"before": old.get(key), "after": value}
    for key in [key for key in old if strict and key not in values]:
        ini.remove(section, [key])
        shown[key] = {"before": old[key], "after": None}
    return shown


@state(example="ini.options_present /etc/app.ini sections='{main: {port: 80}}'")
def options_present(
    ctx: Context,
    name: AbsolutePath,
    sections: Variables | None = None,
    strict: bool = False,
    no_spaces: bool = False,
    *,
    form: _Format,
) -> Changes:
    """Set options. An entry of `sections` that is no mapping is an option outside any section.

    With `strict`, all other options and sections are removed.
    """
    entries = {one_line(str(key)): value for key, value in (sections or {}).items()}
    named = {key: value for key, value in entries.items() if isinstance(value, dict)}
    outside = {key: value for key, value in entries.items() if key not in named}

    def amend(ini: Ini) -> Data:
        shown = _set_options(ini, "", outside, strict)
        for section in [one for one in ini.sections() if strict and one and one not in named]:
            shown[section] = {"before": ini.options(section), "after": None}
            ini.remove_section(section)
        for section, options in named.items():
            is_new = section not in ini.sections()
            ini.add_section(section)
            changed = _set_options(ini, section, options, strict)
            if is_new or changed:
                added = {"before": None, "after": ini.options(section)}
                shown[section] = added if is_new else changed
        return shown

    return _plan(ctx, name, form, amend, not no_spaces)


@state(example="ini.options_absent /etc/app.ini sections='{main: [debug]}'")
def options_absent(
    ctx: Context, name: AbsolutePath, sections: Variables | None = None, *, form: _Format
) -> Changes:
    """Remove the options listed for each section. A key with no list is outside any section."""

    def remove_options(ini: Ini, section: str, keys: Any) -> Data:
        if isinstance(keys, dict):
            raise Invalid(f"the options of {section} must be a list of names")
        names = coerce(keys, list[str])
        if removed := {key: value for key, value in ini.options(section).items() if key in names}:
            ini.remove(section, removed)
        return removed

    def amend(ini: Ini) -> Data:
        shown: Data = {}
        for section, keys in (sections or {}).items():
            if keys is None:
                shown.update(remove_options(ini, "", section))
            elif removed := remove_options(ini, str(section), keys):
                shown[section] = removed
        return shown

    return _plan(ctx, name, form, amend) if ctx.host.exists(name) else ()


@state(example="ini.sections_present /etc/app.ini sections='[main]'")
def sections_present(
    ctx: Context, name: AbsolutePath, sections: list[str] | None = None, *, form: _Format
) -> Changes:
    """Add the sections that are missing, with no options."""
    empty: Data = {section: {} for section in sections or ()}
    planned: Changes = options_present.run(ctx, name, empty, **form.as_keywords())
    return planned


@state(example="ini.sections_absent /etc/app.ini sections='[debug]'")
def sections_absent(
    ctx: Context, name: AbsolutePath, sections: list[str] | None = None, *, form: _Format
) -> Changes:
    """Remove sections, with their options."""

    def amend(ini: Ini) -> Data:
        unwanted = [one for one in ini.sections() if one and one in (sections or ())]
        shown = {section: ini.options(section) for section in unwanted}
        for section in unwanted:
            ini.remove_section(section)
        return shown

    return _plan(ctx, name, form, amend) if ctx.host.exists(name) else ()
