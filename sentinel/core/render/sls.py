"""Finds and renders SLS files and top files, for states and pillar alike."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sentinel.core.config.yamlfile import Map, parse_salt_yaml, place_of
from sentinel.core.render.binding import bind
from sentinel.core.render.host_text import check_host_text
from sentinel.core.render.text import Rendered, read_served, render_for_yaml
from sentinel.core.secrets.backend import FETCHED, SecretUnavailable
from sentinel.core.secrets.masking import texts_in
from sentinel.core.targeting import glob_matcher, is_glob
from sentinel.core.targeting.matching import compile_target
from sentinel.model.errors import Invalid, Place, brief, within
from sentinel.model.kinds import coerce
from sentinel.model.values import Data
from sentinel.plugin.context import Context, Files, ServedFile

#: JSON is YAML, so one parser reads both.
_WITH_JINJA = ("jinja|yaml", "yaml_jinja", "jinja|json", "json_jinja")
_WITHOUT_JINJA = ("yaml", "json")
MAX_INCLUDE_DEPTH = 100
_FOLDER_SPELLINGS = {"slspath": "/", "slsdotpath": ".", "slscolonpath": ":", "sls_path": "_"}


class Sls(NamedTuple):
    """An SLS file that has been found on the file server."""

    name: str
    saltenv: str
    path: str
    file: ServedFile

    def absolute(self, name: str) -> str:
        """Resolve a relative name: `.x` is beside this file, and each further dot goes up."""
        if not (dots := len(name) - len(name.lstrip("."))):
            return name
        folders = self.path.split("/")[:-1]
        if dots - 1 > len(folders):
            raise Invalid(f"{brief(name)} goes above the root")
        return ".".join(filter(None, [*folders[: len(folders) - dots + 1], name[dots:]]))


def sls_name(path: str) -> str:
    return path.removesuffix(".sls").removesuffix("/init").replace("/", ".")


def locate(files: Files, name: str, saltenv: str) -> list[Sls]:
    """The one file of a name, or all that a glob matches; nothing if there is none."""
    if is_glob(name):
        names = {sls_name(path) for path in files.list_files("", saltenv) if path.endswith(".sls")}
        matching = filter(glob_matcher(name), sorted(names - {"top"}))
        return [
            sls for each in matching if not is_glob(each) for sls in locate(files, each, saltenv)
        ]
    stem = name.replace(".", "/")
    for path in (f"{stem}.sls", f"{stem}/init.sls"):
        if file := files.find(path, saltenv):
            return [Sls(name, saltenv, path, file)]
    return []


def not_found(name: str, saltenv: str, at: Place | None) -> Invalid:
    stem = name.replace(".", "/")
    hint = None if is_glob(name) else f"looked for {stem}.sls and {stem}/init.sls"
    return Invalid(f"there is no SLS {brief(name)} in the environment {saltenv}", hint=hint, at=at)


def _renderer(source: str) -> str:
    if not source.startswith("#!") or source.startswith("#!/"):
        return _WITH_JINJA[0]
    return re.sub(r"\s", "", source.partition("\n")[0][2:])


def uses_jinja(source: str, file: str) -> bool:
    if (renderer := _renderer(source).removesuffix("|gpg")) not in (*_WITH_JINJA, *_WITHOUT_JINJA):
        raise Invalid(
            f"the {brief(renderer)} renderer is not supported",
            hint="write the file in YAML with Jinja",
            at=Place(file, 1),
        )
    return renderer in _WITH_JINJA


def render_sls(ctx: Context, sls: Sls, variables: Data | None = None) -> Map:
    shown, folder = sls.file.shown, posixpath.dirname(sls.path)
    sls_variables = {name: folder.replace("/", mark) for name, mark in _FOLDER_SPELLINGS.items()}
    try:
        sls_variables["tplpath"] = sls.file.local_path
    except OSError:
        sls_variables["tplpath"] = sls.file.shown  # A full disk has no room for a copy.
    sls_variables |= variables or {}
    sls_ctx = ctx.with_scope(ctx.scope._replace(saltenv=sls.saltenv, sls=sls.name))
    tree = render_source(sls_ctx, read_served(sls.file, shown), sls.path, shown, sls_variables)
    if not isinstance(tree, Map | None):
        raise Invalid("must hold a mapping of `key: value` lines", at=Place(shown, 1))
    return tree or Map(Place(shown, 1))


def _line_of(rendered: Rendered, index: int) -> int:
    """The template line of a YAML line. The index is clamped: YAML has more kinds of break."""
    return rendered.lines[min(index, len(rendered.lines) - 1)]


def render_source(ctx: Context, source: str, path: str, shown: str, variables: Data) -> Any:
    rendered, decrypts = Rendered(source, [], []), _renderer(source).endswith("|gpg")
    if uses_jinja(source, shown) and re.search(r"\{[{%#]", source):
        rendered = render_for_yaml(ctx, source, path, shown, variables, seals_grains=decrypts)
    check_host_text(
        rendered.text, rendered.slots, lambda line: Place(shown, _line_of(rendered, line))
    )
    tree = parse_salt_yaml(rendered.text, shown, rendered.lines)
    for name, secret in ctx.job_cache.get(FETCHED, {}).items():
        # YAML would read a secret that starts with #, say, as a comment.
        if secret in rendered.text and not any(secret in text for text in texts_in(tree)):
            reason = f"the secret {brief(name)} does not come through YAML whole"
            raise SecretUnavailable(reason, hint="write `| json` after it", at=Place(shown))
    if decrypts:
        from sentinel.core.secrets.gpg import decrypt_messages

        # Before binding, so that no event, grain or SSH host can supply a message to decrypt.
        tree = decrypt_messages(tree, ctx.options["gpg_keydir"], Place(shown, 1))
    return bind(tree, rendered.slots) if rendered.slots else tree


class TopFileEntry(NamedTuple):
    """One target of a top file, and the SLS files that it gets."""

    saltenv: str
    target: str
    target_type: str
    names: list[str]
    ignore_missing: bool
    at: Place


def top_entries(top: Map) -> Iterator[TopFileEntry]:
    for saltenv, targets in top.items():
        if targets is not None and not isinstance(targets, Map):
            hint = "`include` is not supported in a top file" if saltenv == "include" else None
            raise Invalid(
                f"expected targets under {brief(saltenv)}", hint=hint, at=top.places[saltenv]
            )
        for target, items in (targets or {}).items():
            at = place_of(targets, target) or top.at
            with within(f"the target {brief(target)}", at):
                yield _parse_top_entry(str(saltenv), str(target), items, at)


def _parse_top_entry(saltenv: str, target: str, items: Any, at: Place) -> TopFileEntry:
    items = [] if items is None else coerce(items, list[Any])
    options = {
        key: value for item in items if isinstance(item, dict) for key, value in item.items()
    }
    target_type = coerce(options.pop("match", "compound"), str)
    ignore_missing = coerce(options.pop("ignore_missing", False), bool)
    for key in options:
        raise Invalid(f"{brief(key)} is not supported in a top file")
    names = [coerce(item, str) for item in items if not isinstance(item, dict)]
    return TopFileEntry(saltenv, target, target_type, names, ignore_missing, at)


def matching_top_entries(ctx: Context, only: str | None = None) -> list[TopFileEntry]:
    """This minion's top file entries. Base's top file overrides others for environments
    it names."""
    entries: list[TopFileEntry] = []
    covered: set[str] = set()
    environments = sorted(ctx.files.environments(), key=lambda name: name != "base")
    for saltenv in [only] if only else environments:
        if file := ctx.files.find("top.sls", saltenv):
            top = render_sls(ctx, Sls("top", saltenv, "top.sls", file))
            newly_covered = (top.keys() if saltenv == "base" and not only else {saltenv}) - covered
            entries += [each for each in top_entries(top) if each.saltenv in newly_covered]
            covered |= newly_covered & top.keys()
    return [each for each in entries if _matches(ctx, each)]


def _matches(ctx: Context, entry: TopFileEntry) -> bool:
    with within(at=entry.at):
        matcher = compile_target(
            entry.target, entry.target_type, lambda: ctx.upstream.targeting.nodegroups
        )
    return matcher(ctx)
