"""How each kind of credential is applied, verified and revoked on a host."""

import ctypes
import ctypes.util
import secrets
from collections.abc import Iterable

from sentinel.host.system import authorized_keys, passwords
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data, to_bytes
from sentinel.plugin.context import Context
from sentinel.plugin.registry import find_function

_REVOKED = "# revoked: "
#: More than `struct crypt_data` takes in glibc, libxcrypt or musl.
_SCRATCH_BYTES = 256 << 10


def _crypt(password: str, setting: str) -> str | None:
    """Hash with the system's own crypt library, which is what logins are checked with."""
    crypt_r = ctypes.CDLL(ctypes.util.find_library("crypt")).crypt_r
    crypt_r.restype, scratch = ctypes.c_char_p, ctypes.create_string_buffer(_SCRATCH_BYTES)
    hashed: bytes | None = crypt_r(to_bytes(password), to_bytes(setting), scratch)
    return hashed.decode() if hashed and hashed.startswith(b"$") else None


def _hash_password(password: str) -> str:
    """Hash a password with yescrypt where the system has it, and otherwise with SHA-512."""
    salt = secrets.token_hex(12)
    for setting in (f"$y$j9T${salt}", f"$6${salt}"):
        if hashed := _crypt(password, setting):
            return hashed
    raise SentinelError("this system's crypt library has neither yescrypt nor SHA-512")


class CommandCredential:
    """A secret or a token that the operator's own commands apply, verify and revoke."""

    def __init__(self, ctx: Context, part: Data) -> None:
        self.ctx, self.part = ctx, part

    def command(self, name: str, secret: str | None, old: str | None = None) -> None:
        if command := self.part[name]:
            env = {"SECRET": secret or "", "OLD_SECRET": old or ""}
            options = {"env": env, "timeout": self.part["timeout"], "redirect_stderr": True}
            if (done := self.ctx.call("cmd.run_all", command, **options))["retcode"]:
                raise SentinelError(f"{name} exited with {done['retcode']}: {done['stdout']}")

    def observe(self) -> str:
        """Return what `revert` will need to know about the host as it is now."""
        return ""

    def apply(self) -> None:
        self.command("apply", self.part["new"], self.part.get("old"))

    def verify(self) -> None:
        self.command("verify", self.part["new"], self.part.get("old"))

    def revert(self, before: str) -> None:
        if self.part.get("old"):
            self.command("apply", self.part["old"], self.part["new"])

    def retire(self) -> None:
        """Stop the old value from working."""
        if self.part.get("old"):
            self.command("revoke", None, self.part["old"])

    def revoke(self) -> None:
        self.retire()


class Password(CommandCredential):
    """A local user's password."""

    def _stored_hash(self) -> str:
        if not (entry := passwords.shadow_entry(self.ctx.host, self.part["user"])):
            raise SentinelError(f"{self.part['user']} is not in /etc/shadow")
        return str(entry["passwd"])

    def _set_hash(self, hashed: str) -> None:
        """Set the hash. A locked password stays locked, since a lease may be holding it."""
        user, is_locked = self.part["user"], self._stored_hash().startswith("!$")
        if hashed:
            prefix = "!" if is_locked and hashed.startswith("$") else ""
            self.ctx.call("shadow.set_password", user, prefix + hashed)
        else:
            self.ctx.call("shadow.del_password", user)

    def observe(self) -> str:
        return stored[1:] if (stored := self._stored_hash()).startswith("!$") else stored

    def apply(self) -> None:
        self._set_hash(_hash_password(self.part["new"]))

    def verify(self) -> None:
        stored = self.observe()
        if _crypt(self.part["new"], stored) != stored:
            raise SentinelError(f"the new password does not open {self.part['user']}")
        super().verify()

    def revert(self, before: str) -> None:
        self._set_hash(before)

    def revoke(self) -> None:
        self._set_hash(_hash_password(secrets.token_hex(32)))


def _find_key(lines: Iterable[str], public: str | None) -> authorized_keys.Key | None:
    blob = public and public.split()[1]
    return next((key for key in authorized_keys.keys_in(lines) if key.blob == blob), None)


class SshKey(CommandCredential):
    """A user's SSH key. The old key goes on working until the new one does everywhere."""

    def __init__(self, ctx: Context, part: Data) -> None:
        super().__init__(ctx, part)
        self._file = authorized_keys.keys_file(ctx.host, part["user"], authorized_keys.DEFAULT_FILE)

    def _listed_key(self, public: str | None) -> authorized_keys.Key | None:
        return _find_key(self._file.read(), public)

    def _remove(self, public: str | None) -> None:
        if key := self._listed_key(public):
            self._file.write(authorized_keys.without_keys(self._file.read(), {key.blob}))

    def _revoked_key(self) -> authorized_keys.Key | None:
        lines = (line.removeprefix(_REVOKED) for line in self._file.read() if _REVOKED in line)
        return _find_key(lines, self.part["old"])

    def apply(self) -> None:
        key = authorized_keys.described_key(self.part["new"], "", "", None)
        # Its restrictions must be those of the key that it replaces.
        if old := self._listed_key(self.part["old"]) or self._revoked_key():
            key = key._replace(options=old.options, comment=old.comment)
        elif self.part["old"]:
            raise SentinelError(
                f"{self._file.path} lacks the present key, so its options are not known",
                hint="add that key there, or take this host out of `hosts`",
            )
        set_auth_key = find_function("local", "ssh.set_auth_key")
        self.ctx.permit(set_auth_key, [self.part["user"], key.blob], {})
        self._file.write(authorized_keys.with_key(self._file.read(), key)[0])

    def verify(self) -> None:
        if not self._listed_key(self.part["new"]):
            raise SentinelError(f"the new key is not in {self._file.path}")
        super().verify()

    def revert(self, before: str) -> None:
        self._remove(self.part["new"])

    def retire(self) -> None:
        if revoked := self._revoked_key():
            self._file.write([x for x in self._file.read() if x != _REVOKED + revoked.line()])
        self._remove(self.part["old"])

    def revoke(self) -> None:
        """Comment the key out, so that the next key can take over its options."""
        if key := self._listed_key(self.part["old"]):
            kept = authorized_keys.without_keys(self._file.read(), {key.blob})
            self._file.write([*kept, _REVOKED + key.line()])


def credential_for(ctx: Context, part: Data) -> CommandCredential:
    return {"password": Password, "ssh_key": SshKey}.get(part["kind"], CommandCredential)(ctx, part)
