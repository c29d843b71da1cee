"""Changes the master's keys: a new identity, or the same one taken offline."""

import os
from pathlib import Path
from typing import NamedTuple

import msgspec

from sentinel.bus import keys
from sentinel.bus.keys import KEY_BYTES, CurveKey, KeyHistory, MasterKeys, Signer, key_text
from sentinel.core.atomic_write import replace_file
from sentinel.core.files import as_owner_of, locked
from sentinel.model.errors import Invalid, Place, Refused


class KeyChange(NamedTuple):
    """A prepared change to several key files, which are replaced all together or not at all."""

    folder: Path
    #: The content of the history file when it was prepared, to detect a concurrent change.
    basis: bytes
    files: dict[str, bytes | None]
    fingerprint: str

    def apply(self) -> None:
        with as_owner_of(self.folder), locked(self.folder):
            keys.finish_change(self.folder)
            if _read_history_file(self.folder) != self.basis:
                raise Refused("the master's keys were changed meanwhile", hint="try again")
            replace_file(self.folder / keys.JOURNAL, msgspec.json.encode(self.files))
            keys.finish_change(self.folder)


def _read_history_file(folder: Path) -> bytes:
    return path.read_bytes() if (path := folder / keys.HISTORY).exists() else b""


def plan_rotation(
    folder: Path, old_file: Path | None = None, new_file: Path | None = None
) -> KeyChange:
    """`old_file` holds an offline identity. With `new_file`, the new one is kept offline there."""
    basis, stored = _load_keys(folder)
    old = Signer(keys.read_key(old_file)) if old_file else stored.private
    if not old:
        hint = "use `sentinel key rotate-master --identity FILE --save NEW_FILE`"
        raise Invalid("the identity key is offline", hint=hint)
    if old.public != stored.identity:
        raise Invalid("is not this master's present identity", at=Place(str(old_file)))
    if not (stored.private or new_file):
        raise Invalid("the new identity needs a file too", hint="add --save NEW_FILE")
    new = Signer(os.urandom(KEY_BYTES))
    statement = keys.rotation_statement(old.public, new.public)
    rotation = keys.KeyRotation(old.public, old.sign(statement), new.sign(statement))
    history = KeyHistory(new.public, (*stored.history.handovers, rotation), stored.history.deputies)
    return _prepare(folder, basis, new, CurveKey(os.urandom(KEY_BYTES)), history, save=new_file)


def plan_going_offline(folder: Path, file: Path) -> KeyChange:
    basis, stored = _load_keys(folder)
    if not stored.private:
        raise Invalid("the identity key is offline already")
    return _prepare(folder, basis, stored.private, stored.transport, stored.history, save=file)


def _load_keys(folder: Path) -> tuple[bytes, MasterKeys]:
    if os.geteuid() not in (0, folder.stat().st_uid):
        raise Refused(f"{folder} is another user's", hint="run this as the master's user")
    with as_owner_of(folder):
        MasterKeys(folder)  # Loading the keys finishes a change that was cut short.
        return _read_history_file(folder), MasterKeys(folder)


def _prepare(
    folder: Path,
    basis: bytes,
    identity: Signer,
    transport: CurveKey,
    history: KeyHistory,
    *,
    save: Path | None,
) -> KeyChange:
    files = {keys.IDENTITY: key_text(identity.seed), keys.DELEGATED: None}
    if save:
        if save.resolve().is_relative_to(folder.resolve()) or not save.parent.is_dir():
            raise Invalid("must be in an existing folder, away from the keys", at=Place(str(save)))
        # Save it first, so that the master never depends on a key that nobody has.
        if keys.ensure_key(save, identity.seed) != identity.seed:
            raise Invalid("holds another key", hint="name a new file", at=Place(str(save)))
        delegated = Signer(os.urandom(KEY_BYTES))
        signature = identity.sign(keys.delegation_statement(delegated.public))
        grant = keys.DelegatedKey(identity.public, delegated.public, signature)
        deputies, endorsement = (*history.deputies, grant), identity.endorse(transport.public)
        history = msgspec.structs.replace(history, deputies=deputies, endorsement=endorsement)
        files = {keys.IDENTITY: None, keys.DELEGATED: key_text(delegated.seed)}
    # The last change is a write, which syncs the folder before the journal is removed.
    files[keys.TRANSPORT] = key_text(transport.secret)
    files[keys.HISTORY] = msgspec.json.encode(history)
    return KeyChange(folder, basis, files, keys.fingerprint(identity.public))
