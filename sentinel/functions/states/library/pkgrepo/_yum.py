"""A repository as a section of a .repo file."""

from functools import partial
from typing import Annotated

from sentinel.host.system.names import matching
from sentinel.host.system.packages.yum_repos import FOLDER, Section, read_text, sections
from sentinel.host.system.programs import write_file
from sentinel.model.errors import Invalid
from sentinel.model.kinds import coerce
from sentinel.model.values import Data, to_bytes
from sentinel.plugin.host import Host
from sentinel.plugin.states import Change, Changes

_Id = Annotated[str, matching("repository id", r"\w[\w.:-]*", "use letters, digits and _ . : -")]
_LOCATIONS = ("baseurl", "mirrorlist", "metalink")


def _spell(value: object) -> str:
    words = value if isinstance(value, list) else [int(value) if isinstance(value, bool) else value]
    return " ".join(" ".join(map(str, words)).split())


def managed(host: Host, name: str, settings: Data) -> Changes:
    wanted: dict[str, str | None] = {key: _spell(value) for key, value in settings.items()}
    located = any(key in wanted for key in _LOCATIONS)
    if section := sections(host).get(coerce(name, _Id)):
        # dnf would go on using a mirror list that was left beside a new baseurl.
        wanted = (dict.fromkeys(_LOCATIONS) if located else {}) | wanted
        old = section.settings()
        wanted = {key: value for key, value in wanted.items() if old.get(key) != value}
        shown: Data = {key: {"old": old.get(key), "new": value} for key, value in wanted.items()}
    elif located:
        path = f"{FOLDER}/{name}.repo"
        section = Section(path, read_text(host, path), f"[{name}]\n", "")
        wanted, shown = {"name": name, "enabled": "1", **wanted}, {"repo": name}
    else:
        raise Invalid(f"the new repository {name} needs baseurl, mirrorlist or metalink")
    if wanted:
        content = to_bytes(section.file_with(wanted))
        write = partial(write_file, host, section.file, content)
        yield Change(f"write {section.file}", shown, write)


def absent(host: Host, name: str) -> Changes:
    if not (section := sections(host).get(coerce(name, _Id))):
        return
    path, shown = section.file, {"repo": name}
    if (rest := section.before + section.after).strip():
        yield Change(f"write {path}", shown, partial(write_file, host, path, to_bytes(rest)))
    else:
        yield Change(f"remove {path}", shown, partial(host.remove, path))
