"""Beacons that no file of the user's sets up: the master's, pillar's, and those of discovery.

Each kind is kept in a file in the minion's state folder, for when the master is away. The running
minion sees the file change, and reloads it.
"""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sentinel.core.atomic_write import replace_file
from sentinel.core.config.schema import as_one_mapping
from sentinel.core.config.yamlfile import Map, read_text, with_place
from sentinel.model.errors import Invalid, Place
from sentinel.model.values import normalise, to_json


class Kept(NamedTuple):
    #: Where they come from. Errors show it in place of a file's name.
    origin: str
    file_name: str

    def file_in(self, state: Path) -> Path:
        return state / self.file_name

    def keep(self, state: Path, content: Any) -> None:
        path = self.file_in(state)
        if not (content := normalise(content, -8)):
            path.unlink(missing_ok=True)
            return
        encoded = to_json(content).encode()
        if not path.exists() or path.read_bytes() != encoded:
            replace_file(path, encoded)

    def read(self, state: Path) -> Map:
        at, path = Place(self.origin), self.file_in(state)
        try:
            content = msgspec.json.decode(read_text(path)) if path.exists() else {}
            return as_one_mapping(with_place(content, at), at)
        except msgspec.DecodeError:
            hint = f"delete {path}, and restart the minion"
            raise Invalid("the minion's copy of its beacons is damaged", hint=hint, at=at) from None

    def refused_by(self, policy: Path) -> Invalid:
        """A policy forbids them, since a beacon can read any file and send its lines."""
        hint = f"move them to this minion's beacons.d, and take them out of its {self.origin}"
        message = "beacons are not used: under a policy, beacons are set up only on the minion"
        return Invalid(f"{self.origin}'s {message}", hint=hint, at=Place(str(policy)))


FROM_MASTER = Kept("master", "master-beacons.json")
FROM_PILLAR = Kept("pillar", "pillar-beacons.json")
DISCOVERED = Kept("discovery", "discovered-beacons.json")
#: It has one key, `trusted_proxies`, with the master's setting.
MASTERS_PROXIES = Kept("master", "master-proxies.json")
ORIGINS = {each.origin for each in (FROM_MASTER, FROM_PILLAR, DISCOVERED)}
