"""A rotation's state. It is kept in the back end beside the secret, so no store holds a value."""

import secrets
import string
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec

from sentinel.core.config.settings import MasterConfig
from sentinel.core.secrets.backend import as_text, parse_reference
from sentinel.core.secrets.backends import secret_backends
from sentinel.core.secrets.credentials import credentials
from sentinel.core.secrets.masking import remember_secret
from sentinel.core.secrets.source import HIDDEN
from sentinel.model.errors import Invalid, Refused, brief, suggest
from sentinel.model.values import Data, to_bytes, to_json


class Staged(msgspec.Struct):
    """The old and the new value while a playbook run rotates a credential."""

    run: str
    old: str | None
    new: str
    phase: Literal["staged", "promoted", "abandoned"] = "staged"


class Entry(msgspec.Struct):
    """A credential's current value, and the rotation that is under way, if any."""

    current: str | None
    staged: Staged | None


class Rotation:
    """Reads and changes one credential's state in its back end."""

    def __init__(self, config: MasterConfig, name: str) -> None:
        if name not in (defined := credentials(config.settings)):
            hint = suggest(name, defined) or "add it under `credentials` in the master's settings"
            raise Invalid(f"there is no credential {brief(name)}", hint=hint)
        self.name, self.definition = name, defined[name]
        self._reference = parse_reference(self.definition.secret)
        self._source = secret_backends(config.paths, config.settings).source(
            self._reference.backend
        )
        self._field = str(self._reference.field)

    def _parse_entry(self, fields: Data) -> Entry:
        current, text = fields.get(self._field), fields.get(HIDDEN + self._field)
        staged = msgspec.json.decode(text, type=Staged) if text else None
        for value in filter(None, [staged.old, staged.new] if staged else []):
            remember_secret(value)
        return Entry(remember_secret(as_text(current)) if current else None, staged)

    def read(self) -> Entry:
        return self._parse_entry(self._source.fields(self._reference)[0])

    @contextmanager
    def editing(self) -> Iterator[Entry]:
        with self._source.editing(self._reference) as fields:
            entry = self._parse_entry(fields)
            current = entry.current
            yield entry
            if entry.current != current:
                fields[self._field] = entry.current
            fields.pop(HIDDEN + self._field, None)
            if entry.staged:
                fields[HIDDEN + self._field] = to_json(entry.staged)

    def staged_by(self, run: str, entry: Entry) -> Staged:
        if not entry.staged or entry.staged.run != run or entry.staged.phase == "abandoned":
            raise Refused(f"the run {brief(run)} is not rotating {self.name}")
        return entry.staged

    def new_value(self) -> str:
        if self.definition.kind == "ssh_key":
            return _new_ssh_key()
        # Letters and digits need no quoting in any file, URL or command.
        alphabet = string.ascii_letters + string.digits
        return "".join(secrets.choice(alphabet) for _ in range(self.definition.length))

    def values_for_host(self, minion: str, run: str | None) -> Data:
        """The values that one host needs. Of an SSH key it gets only the public half."""
        definition = self.definition
        if not definition.is_used_on(minion):
            raise Refused(f"{minion} is not among the hosts of {self.name}")
        entry = self.read()
        staged = self.staged_by(run, entry) if run else None
        values = {"old": staged.old, "new": staged.new} if staged else {"old": entry.current}
        if definition.kind == "ssh_key":
            values = {name: key and public_half(key) for name, key in values.items()}
        elif definition.kind == "password":
            del values["old"]
        shared = ("kind", "user", "apply", "verify", "revoke", "timeout")
        promoted = bool(staged and staged.phase == "promoted")
        return (
            {name: getattr(definition, name) for name in shared} | values | {"promoted": promoted}
        )


def _new_ssh_key() -> str:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = Ed25519PrivateKey.generate()
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


def public_half(private: str) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as forms

    is_openssh = "OPENSSH PRIVATE KEY" in private
    load = forms.load_ssh_private_key if is_openssh else forms.load_pem_private_key
    try:
        public = load(to_bytes(private), None).public_key()
        return public.public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).decode()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Invalid("the secret is not an SSH private key with no passphrase") from None
