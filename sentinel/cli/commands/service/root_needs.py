"""Finds what a master that has run as root might lose as its own user. In doubt it reports."""

import re
import stat
from collections.abc import Iterator
from pathlib import Path

from sentinel.cli.commands.service import ownership
from sentinel.core.config.loader import settings_files
from sentinel.core.config.setting_kinds import SQLITE
from sentinel.core.config.settings import MasterConfig

#: Programs and libraries read these from the home folder, with no setting that names them.
_IN_HOME = (".ssh/id_*", ".ssh/config", ".ssh/known_hosts", ".aws", ".kube", ".config/gcloud")
_PATH = re.compile(r"(?<![\w:/.*-])~?(?:/[\w.@+-]+)+")
_COMMENT = re.compile(r"(?m)(?<!\S)#.*")


def _text(path: Path) -> str:
    return _COMMENT.sub("", path.read_text(errors="replace")) if path.is_file() else ""


def _is_open_to_all(path: Path) -> bool:
    mode = path.stat().st_mode
    needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(mode) else 0)
    return mode & needed == needed


def _closed_part(path: Path) -> Path | None:
    """The first folder or file that keeps other users from reading all of `path`."""
    path = path.resolve()
    closed_parents = (p for p in reversed(path.parents) if not p.stat().st_mode & stat.S_IXOTH)
    inside = (each for each in path.rglob("*") if each.exists() and ".git" not in each.parts)
    closed = (each for part in ([path], inside) for each in part if not _is_open_to_all(each))
    return next(closed_parents, None) or next(closed, None)


def _outside_files(config: MasterConfig, sources: list[Path]) -> Iterator[str]:
    shared = set(ownership.shared_paths(config))
    named = {(source, Path(each)) for source in sources for each in _PATH.findall(_text(source))}
    named |= {(link, link) for link in shared if link.is_symlink()}
    for source, written in sorted(named):
        path = written.expanduser().resolve()
        is_given = path in shared or any(map(path.is_relative_to, ownership.own_folders(config)))
        if path.exists() and not is_given and (closed := _closed_part(path)):
            yield f"{source} leads to {path}, and other users cannot read {closed}"
    for path in sorted(shared):
        if not (path.is_symlink() or ownership.is_roots(path.stat(), 0) or _is_open_to_all(path)):
            yield f"{path} belongs to another user or group"


def _written_files(config: MasterConfig) -> Iterator[str]:
    settings = config.settings
    if settings.root_dir:
        yield "root_dir is set"
    if config.paths.config / settings.gpg_keydir not in ownership.own_folders(config):
        yield "gpg_keydir is not directly in the configuration folder"
    for name, forwarder in settings.forwarders.items():
        is_file = isinstance(forwarder, dict) and forwarder.get("type") == "file"
        if is_file and not Path(str(forwarder.get("path"))).is_relative_to(ownership.LOGS):
            yield f"the forwarder {name} writes outside {ownership.LOGS}"


def root_needs(config: MasterConfig) -> Iterator[str]:
    folder, settings = config.paths.config, config.settings
    connections = [*folder.glob("roster*"), *folder.glob("cloud.*"), *folder.glob("cloud.*/*")]
    files = settings_files(folder, "master")
    yield from _outside_files(config, [*files, *connections])
    yield from _written_files(config)
    if connections or settings.proxies or settings.secrets or settings.credentials:
        for found in (each for pattern in _IN_HOME for each in Path("/root").glob(pattern)):
            yield f"the master may use {found}"
    if settings.store != SQLITE and not re.search(r"://[^/:@]*:|password=", str(settings.store)):
        yield "`store` shows no password, so PostgreSQL may know the master as root"
    for path in sorted({*files, *folder.glob("reactor.d/**/*"), *folder.glob("playbooks/*")}):
        if re.search(r"\bcaller[.:]", _text(path)):
            yield f"{path} has a `caller` action, which runs as the master's user"
