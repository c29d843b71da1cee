"""The `beacons` section of pillar. It is kept in a file, for when the master is away."""

from pathlib import Path

import msgspec

from sentinel.core.atomic_write import replace_file
from sentinel.core.config.schema import as_one_mapping
from sentinel.core.config.yamlfile import Map, read_text, with_place
from sentinel.core.secrets.masking import refuse_secrets
from sentinel.model.errors import Invalid, Place
from sentinel.model.values import Data, normalise, to_json

AT = Place("pillar")


def file_in(state: Path) -> Path:
    return state / "pillar-beacons.json"


def keep(path: Path, pillar: Data) -> None:
    """Save pillar's beacons. The running minion sees the file change, and reloads them."""
    if not (section := normalise(pillar.get("beacons"))):
        path.unlink(missing_ok=True)
        return
    refuse_secrets(section, "pillar's beacons")
    content = to_json(section).encode()
    if not path.exists() or path.read_bytes() != content:
        replace_file(path, content)


def refused_by(policy: Path) -> Invalid:
    """A policy forbids pillar's beacons, since a beacon can read any file and send its lines."""
    hint = "move them to this minion's beacons.d, and take them out of its pillar"
    message = "pillar's beacons are not used: under a policy, beacons are set up only on the minion"
    return Invalid(message, hint=hint, at=Place(str(policy)))


def read(path: Path) -> Map:
    try:
        return as_one_mapping(with_place(msgspec.json.decode(read_text(path)), AT), AT)
    except msgspec.DecodeError:
        hint = "run saltutil.refresh_pillar"
        raise Invalid("the minion's copy of its beacons is damaged", hint=hint, at=AT) from None
