"""How each kind of credential is applied, verified and revoked on a host."""

import secrets

from sentinel.host.system import authorized_keys, passwords
from sentinel.host.system.password_hashes import hash_password, is_password
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.registry import find_function

_REVOKED = "# revoked: "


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

    def _stored(self) -> str:
        if not (entry := passwords.shadow_entry(self.ctx.host, self.part["user"])):
            raise SentinelError(f"{self.part['user']} is not in /etc/shadow")
        return str(entry["passwd"])

    def _set(self, hashed: str) -> None:
        """Set the hash. A locked password stays locked, since a lease may be holding it."""
        user, is_locked = self.part["user"], self._stored().startswith("!$")
        if hashed:
            locked = "!" * (is_locked and hashed[0] == "$") + hashed
            self.ctx.call("shadow.set_password", user, locked)
        else:
            self.ctx.call("shadow.del_password", user)

    def observe(self) -> str:
        return stored[1:] if (stored := self._stored()).startswith("!$") else stored

    def apply(self) -> None:
        self._set(hash_password(self.part["new"]))

    def verify(self) -> None:
        if not is_password(self.part["new"], self.observe()):
            raise SentinelError(f"the new password does not open {self.part['user']}")
        super().verify()

    def revert(self, before: str) -> None:
        self._set(before)

    def revoke(self) -> None:
        self._set(hash_password(secrets.token_hex(32)))


class SshKey(CommandCredential):
    """A user's SSH key. The old key goes on working until the new one does everywhere."""

    def __init__(self, ctx: Context, part: Data) -> None:
        super().__init__(ctx, part)
        self._file = authorized_keys.keys_file(ctx.host, part["user"], authorized_keys.DEFAULT_FILE)

    def _line_of(self, public: str | None) -> authorized_keys.Key | None:
        blob = public and public.split()[1]
        keys = filter(None, map(authorized_keys.parse_key, self._file.read()))
        return next((key for key in keys if key.blob == blob), None)

    def _remove(self, public: str | None) -> None:
        if key := self._line_of(public):
            self._file.write(authorized_keys.without_keys(self._file.read(), {key.blob}))

    def _revoked(self) -> authorized_keys.Key | None:
        lines = (line.removeprefix(_REVOKED) for line in self._file.read() if _REVOKED in line)
        blob = self.part["old"] and self.part["old"].split()[1]
        return next(
            (key for key in map(authorized_keys.parse_key, lines) if key and key.blob == blob), None
        )

    def apply(self) -> None:
        key = authorized_keys.described_key(self.part["new"], "", "", None)
        # Its restrictions must be those of the key that it replaces.
        if old := self._line_of(self.part["old"]) or self._revoked():
            key = key._replace(options=old.options, comment=old.comment)
        elif self.part["old"]:
            raise SentinelError(
                f"{self._file.path} lacks the present key, so its options are not known",
                hint="add that key there, or take this host out of `hosts`",
            )
        self.ctx.permit(
            find_function("local", "ssh.set_auth_key"), [self.part["user"], key.blob], {}
        )
        self._file.write(authorized_keys.with_key(self._file.read(), key)[0])

    def verify(self) -> None:
        if not self._line_of(self.part["new"]):
            raise SentinelError(f"the new key is not in {self._file.path}")
        super().verify()

    def revert(self, before: str) -> None:
        self._remove(self.part["new"])

    def retire(self) -> None:
        if revoked := self._revoked():
            self._file.write([x for x in self._file.read() if x != _REVOKED + revoked.line()])
        self._remove(self.part["old"])

    def revoke(self) -> None:
        """Comment the key out, so that the next key can take over its options."""
        if key := self._line_of(self.part["old"]):
            kept = authorized_keys.without_keys(self._file.read(), {key.blob})
            self._file.write([*kept, _REVOKED + key.line()])


def credential_for(ctx: Context, part: Data) -> CommandCredential:
    return {"password": Password, "ssh_key": SshKey}.get(part["kind"], CommandCredential)(ctx, part)
