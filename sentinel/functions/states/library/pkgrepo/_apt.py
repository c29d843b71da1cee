"""A repository as a line of sources.list, with its key."""

import re
from functools import partial
from typing import Annotated

from sentinel.host.system.names import matching
from sentinel.host.system.packages import apt_sources
from sentinel.host.system.packages.apt_sources import MAIN_LIST, Entry, parse_entry, require_entry
from sentinel.host.system.programs import read_lines, write_file, write_lines
from sentinel.host.system.sources import Source, fetch
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.kinds import Kind
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup
from sentinel.plugin.host import Host
from sentinel.plugin.states import Change, Changes

Words = Annotated[
    str, matching("list of words", r"[\w./+, -]*", "separate words with commas", "fixed")
]
File = Annotated[str, matching("path", r"/[\w./+@-]+", "give an absolute path", "fixed")]


class Settings(ArgumentGroup):
    file: File | None = None
    dist: Words | None = None
    comps: Words | None = None
    architectures: Words | None = None
    signedby: File | None = None
    key_url: Source | None = None
    key_text: Annotated[str, Kind("text", use="fixed")] | None = None
    aptkey: bool | None = None
    clean_file: bool | None = None


def _wanted(name: str, enabled: bool | None, settings: Settings) -> Entry:
    entry = require_entry(name)
    architectures = ",".join(re.findall(r"[^\s,]+", settings.architectures or ""))
    options = {"arch": architectures, "signed-by": settings.signedby}
    return entry._replace(
        dist=settings.dist or entry.dist,
        comps=re.findall(r"[^\s,]+", settings.comps or "") or entry.comps,
        options=entry.options | {key: value for key, value in options.items() if value},
        disabled=entry.disabled if enabled is None else not enabled,
    )


def _key(ctx: Context, entry: Entry, settings: Settings) -> Changes:
    if settings.key_url and settings.key_text:
        raise Invalid("key_url and key_text do not go together", hint="give only one")
    if not settings.key_url and not settings.key_text:
        return
    if not (path := entry.options.get("signed-by", "")).startswith("/"):
        if settings.aptkey is False:
            raise Invalid(
                "there is no path to write the key to", hint="put [signed-by=PATH] in the line"
            )
        site = re.sub(r"[^A-Za-z0-9]+", "-", entry.uri.rpartition("@")[2]).strip("-")
        path = f"/etc/apt/trusted.gpg.d/{site}.gpg"
    given = ctx.host.read(fetch(ctx, settings.key_url)) if settings.key_url else None
    key = apt_sources.keyring(given or (settings.key_text or "").encode(), path)
    if not ctx.host.exists(path) or ctx.host.read(path) != key:
        yield Change(f"write {path}", {"key": path}, partial(write_file, ctx.host, path, key))


def _rewrite(host: Host, path: str, lines: list[str], name: str) -> Change:
    if not lines and path != MAIN_LIST:
        return Change(f"remove {path}", {"repo": name}, partial(host.remove, path))
    return Change(f"write {path}", {"repo": name}, partial(write_lines, host, path, lines))


def _without(entry: Entry, lines: list[str]) -> list[str]:
    """Remove an entry from the lines. A line that has other components too keeps those."""
    kept = []
    for line in lines:
        if not (old := parse_entry(line)) or not entry.same_source(old):
            kept.append(line)
        elif others := [comp for comp in old.comps if comp not in entry.comps]:
            kept.append(old._replace(comps=others).line())
    return kept


def _refuse_deb822(host: Host, entry: Entry) -> None:
    for path, other in apt_sources.deb822_entries(host):
        if entry.same_source(other) and not other.disabled:
            raise SentinelError(
                f"{path} has this repository, in a format that pkgrepo does not edit",
                hint="manage that file with file.managed",
            )


def managed(
    ctx: Context, name: str, humanname: str | None, enabled: bool | None, settings: Settings
) -> Changes:
    entry, files = _wanted(name, enabled, settings), apt_sources.list_files(ctx.host)
    if settings.file and not settings.file.endswith(".list"):
        raise Invalid(f"apt would not read {settings.file}", hint="end the name in .list")
    if settings.clean_file and not settings.file:
        raise Invalid("clean_file needs file")
    _refuse_deb822(ctx.host, entry)
    yield from _key(ctx, entry, settings)
    holders = [path for path, lines in files.items() if _without(entry, lines) != lines]
    home = settings.file or next(iter(holders), MAIN_LIST)
    for path in holders:
        if path != home:
            yield _rewrite(ctx.host, path, _without(entry, files[path]), name)
    old = read_lines(ctx.host, home)
    own = [line for line in old if parse_entry(line) == entry][:1]
    own = own or [entry.line() + (f" # {humanname}" if humanname else "")]
    at = next((n for n, line in enumerate(old) if entry.same_source(parse_entry(line))), len(old))
    new = own if settings.clean_file else [*old[:at], *own, *_without(entry, old[at:])]
    if new != old:
        yield _rewrite(ctx.host, home, new, name)


def absent(host: Host, name: str) -> Changes:
    _refuse_deb822(host, entry := require_entry(name))
    for path, lines in apt_sources.list_files(host).items():
        if (kept := _without(entry, lines)) != lines:
            yield _rewrite(host, path, kept, name)
