"""The rules and states that a central master offers its regions."""

from collections.abc import Iterable

from sentinel.bus.fileserver.roots import Roots
from sentinel.bus.requests import FileChunk, GetSharedFiles, SharedFiles
from sentinel.core.config.settings import MasterConfig
from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import Refused


def matching_names(names: Iterable[str], globs: list[str]) -> list[str]:
    matchers = list(map(glob_matcher, globs))
    return [name for name in names if any(matches(name) for matches in matchers)]


def is_rule_file(name: str) -> bool:
    return "/" not in name and not name.startswith(".") and name.endswith((".yaml", ".yml"))


def _chunks(roots: Roots, names: list[str], *, with_content: bool) -> dict[str, FileChunk]:
    return {
        name: FileChunk(f.sha256, f.size, f.mode, b"".join(f.chunks()) if with_content else b"")
        for name in names
        if (f := roots.find(name, "base"))
    }


def share(config: MasterConfig, files: Roots, syndic: str, asked: GetSharedFiles) -> SharedFiles:
    if not (region := config.settings.syndics.get(syndic)):
        raise Refused(f"{syndic} is not a syndic here", hint="list it under `syndics`")
    folder = Roots({"base": [config.paths.config / "reactor.d"]})
    offered = matching_names(filter(is_rule_file, folder.list_files("", "base")), region.rules)
    rules = _chunks(folder, matching_names(offered, asked.rules), with_content=True)
    served = files.list_files("", "base") if asked.states else []
    states = _chunks(files, matching_names(served, asked.states), with_content=False)
    return SharedFiles(rules, states)
