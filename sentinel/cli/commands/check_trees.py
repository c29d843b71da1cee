"""The part of `check` that goes through `file_roots` and `pillar_roots`."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sentinel.bus.fileserver.roots import LocalFile, Roots
from sentinel.core.config.settings import Paths, SharedSettings
from sentinel.core.config.yamlfile import Map, parse_salt_yaml
from sentinel.core.render.sls import TopFileEntry, locate, not_found, top_entries
from sentinel.core.render.text import read_served
from sentinel.core.targeting.matching import compile_target, uses_grains
from sentinel.functions.pillar import find_for_pillar
from sentinel.functions.states import tree_check
from sentinel.model.errors import Invalid, Place, SentinelError
from sentinel.plugin.registry import find_function

_TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".tmpl")
_SALT_PLUG_INS = re.compile(
    r"_(modules|states|grains|beacons|renderers|returners|runners|utils|pillar|engines)/.*\.py"
)
_CALLS_SALT = re.compile(rb"\{[{%][^}]*\bsalt[.\[]")
#: Stands for a `{{ ... }}` expression, whose value is not known without rendering.
_UNKNOWN = "\ue000"
_TAGS = re.compile(r"\{%.*?%\}|\{#.*?#\}", re.DOTALL)


class TreeChecker:
    """Checks every SLS file and template in the roots, and collects errors and notices."""

    def __init__(self, paths: Paths, settings: SharedSettings, reactor_files: set[str]) -> None:
        self.errors: list[SentinelError] = []
        self.notices: list[str] = []
        self.files = 0
        self._settings = settings
        self._reactor_files = reactor_files
        for setting, is_pillar in ((settings.file_roots, False), (settings.pillar_roots, True)):
            roots = Roots(paths.roots(setting))
            for saltenv in roots.environments():
                for path in roots.list_files("", saltenv):
                    if file := roots.find(path, saltenv):
                        self._check(roots, path, file, is_pillar=is_pillar)

    def _check(self, roots: Roots, path: str, file: LocalFile, *, is_pillar: bool) -> None:
        if _SALT_PLUG_INS.fullmatch(path):
            hint = "rewrite it as a plug-in; docs/develop/plugins.md shows how"
            message = "Salt's own Python plug-ins do not run here"
            self.errors.append(Invalid(message, hint=hint, at=Place(file.shown, 1)))
            return
        is_sls = path.endswith(".sls")
        is_template = (
            is_sls
            or path.endswith(_TEMPLATE_SUFFIXES)
            or _CALLS_SALT.search(next(file.chunks(), b""))
        )
        if not is_template or file.local_path in self._reactor_files:
            return
        self.files += is_sls
        find = find_for_pillar if is_pillar else partial(find_function, "local")
        has_states = is_sls and not is_pillar and Path(path).name != "top.sls"
        try:
            source = read_served(file, file.shown)
            self.errors += tree_check.problems(
                source, file.shown, find, is_sls=is_sls, has_states=has_states
            )
            for assignment in _top_entries(source, file.shown) if path == "top.sls" else ():
                self.errors += self._top_problems(roots, assignment, is_pillar=is_pillar)
        except Invalid as error:
            self.errors.append(error)

    def _top_problems(
        self, roots: Roots, assignment: TopFileEntry, *, is_pillar: bool
    ) -> Iterator[Invalid]:
        saltenv, target, target_type, names, ignore_missing, at = assignment
        if _UNKNOWN not in target:
            try:
                compile_target(target, target_type, lambda: self._settings.nodegroups)
            except Invalid as error:
                yield error.within(at=at)
                return
        if (
            is_pillar
            and _UNKNOWN not in target
            and uses_grains(target, target_type, lambda: self._settings.nodegroups)
        ):
            self.notices.append(
                f"{at}: pillar is assigned by grains, which any minion can claim; "
                "for secrets, use ids or the master's labels"
            )
        for name in names:
            is_required = _UNKNOWN not in name + saltenv and not ignore_missing
            if is_required and not locate(roots, name, saltenv):
                yield not_found(name, saltenv, at)


def _top_entries(source: str, file: str) -> list[TopFileEntry]:
    """A top file's entries on every Jinja branch, as far as they can be read without rendering."""
    bare = _TAGS.sub(lambda tag: "\n" * tag[0].count("\n"), source)
    try:
        top = parse_salt_yaml(re.sub(r"\{\{.*?\}\}", _UNKNOWN, bare), file)
    except Invalid:
        return []
    return list(top_entries(top)) if isinstance(top, Map) else []
