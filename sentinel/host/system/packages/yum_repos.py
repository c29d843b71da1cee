"""The sections of yum's .repo files. An edit leaves the rest of a file as it is."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from sentinel.host.system.programs import files_in, read_lines
from sentinel.plugin.host import Host

FOLDER = "/etc/yum.repos.d"
_SETTING = re.compile(r"(?m)^(\w+)[ \t]*=[ \t]*(.*(?:\n[ \t]+\S.*)*)\n")


class Section(NamedTuple):
    """One repository's section, with the rest of its file."""

    file: str
    #: The file's text: before the section, of it, and after it.
    before: str
    text: str
    after: str

    def settings(self) -> dict[str, str]:
        return {key: " ".join(value.split()) for key, value in _SETTING.findall(self.text)}

    def file_with(self, changes: Mapping[str, str | None]) -> str:
        """Return the whole file, with these settings set or, for None, taken out."""

        def spell(key: str) -> str:
            return "" if changes[key] is None else f"{key}={changes[key]}\n"

        text = _SETTING.sub(lambda old: spell(old[1]) if old[1] in changes else old[0], self.text)
        added = "".join(spell(key) for key in changes if key not in self.settings())
        body = text.rstrip("\n")
        return f"{self.before}{body}\n{added}{text[len(body) + 1 :]}{self.after}"


def read_text(host: Host, path: str) -> str:
    return "".join(f"{line}\n" for line in read_lines(host, path))


def sections(host: Host) -> dict[str, Section]:
    found = {}
    for path in files_in(host, FOLDER, ".repo"):
        text = read_text(host, path)
        for part in re.finditer(r"(?m)^\[(.+)\].*\n(?:(?!\[).*\n)*", text):
            found[part[1]] = Section(path, text[: part.start()], part[0], text[part.end() :])
    return found
