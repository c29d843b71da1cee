"""The minion's key, its rotation, and which master it trusts."""

import os
import random
import time
from collections.abc import Callable
from functools import partial

from sentinel.bus import enrolment
from sentinel.bus.dialler import Credentials, Dialler
from sentinel.bus.keys import CurveKey, Token, fingerprint, key_text, master_named_by
from sentinel.bus.trust import Trust
from sentinel.core.atomic_write import replace_file, write_once
from sentinel.core.config.loader import id_file
from sentinel.core.config.settings import MinionConfig
from sentinel.core.files import locked
from sentinel.model.errors import Refused
from sentinel.model.keys import ROTATION_PAUSE

_KEY = "minion.key"
_PREVIOUS = "previous.key"


def minion_key(config: MinionConfig) -> CurveKey:
    write_once(id_file(config.paths), f"{config.id}\n".encode())
    return CurveKey.load_or_create(config.paths.keys / _KEY)


def _credentials(config: MinionConfig) -> Credentials:
    key, token = minion_key(config), config.settings.enrol_token
    previous = config.paths.keys / _PREVIOUS
    proofs = enrolment.EnrolmentProofs(
        Token(token) if token else None,
        CurveKey.load_or_create(previous) if previous.exists() else None,
    )
    return Credentials(config.id, key, trust(config), proofs)


def master_dialler(config: MinionConfig, resolve: Callable[[str], list[str]]) -> Dialler:
    settings, masters = config.settings, list(config.settings.master)
    if settings.random_master:
        random.shuffle(masters)
    ports, credentials = settings.master_ports, partial(_credentials, config)
    return Dialler("minion", masters, ports, resolve, credentials, settings.reconnect_max)


def enrolment_port(config: MinionConfig) -> int:
    return config.settings.master_ports[0]


def rotate(config: MinionConfig, connect: Callable[[], None]) -> str:
    """Change keys, and return the new fingerprint. `connect` raises unless the key is accepted.

    The old key is kept, and vouches for the new at each enrolment. So it does not matter when
    either side crashes, or whether the master is then restored to before the change.
    """
    folder = config.paths.keys
    with locked(folder):
        previous = folder / _PREVIOUS
        if previous.exists() and abs(time.time() - previous.stat().st_mtime) < ROTATION_PAUSE:
            raise Refused(f"the key was rotated less than {ROTATION_PAUSE} s ago")
        # Only a key that the master knows may become the one that vouches.
        connect()
        replace_file(previous, (folder / _KEY).read_bytes())
        replace_file(folder / _KEY, key_text(os.urandom(32)))
        connect()
        return fingerprint(minion_key(config).public)


def trust(config: MinionConfig) -> Trust:
    finger, token = config.settings.master_finger, config.settings.enrol_token
    return Trust(config.paths.keys, "master", finger, master_named_by(token))
