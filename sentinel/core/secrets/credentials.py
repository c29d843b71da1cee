"""The `credentials` section: what can be rotated, where it is kept, and who uses it."""

from typing import Annotated, Literal

import msgspec

from sentinel.core.config.schema import build
from sentinel.core.config.settings import MasterSettings
from sentinel.core.config.yamlfile import place_of
from sentinel.core.secrets.backend import SecretName, parse_reference
from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import Invalid, within
from sentinel.model.kinds import Duration, between
from sentinel.model.names import parse_name


class CredentialDefinition(msgspec.Struct, kw_only=True):
    """One credential that can be rotated."""

    kind: Literal["password", "ssh_key", "secret", "token"]
    secret: SecretName
    #: Globs of minion ids. Grains are not accepted, since a minion could claim any.
    hosts: list[str] = []
    canary: list[str] = []
    user: str | None = None
    #: Commands, run on each host.
    apply: str | None = None
    verify: str | None = None
    revoke: str | None = None
    #: A command, run on the master once for each host.
    probe: str | None = None
    timeout: Duration = 60
    length: Annotated[int, between(16, 256)] = 32
    role: str | None = None
    ttl: Duration = 90 * 86400

    def __post_init__(self) -> None:
        is_account = self.kind in ("password", "ssh_key")
        if not parse_reference(self.secret).field:
            raise Invalid("secret must name a field", hint="write it like vault:app/db#password")
        if is_account and not (self.user and self.hosts):
            raise Invalid(f"the kind {self.kind} needs user and hosts")
        if is_account and (self.apply or self.revoke):
            raise Invalid(f"the kind {self.kind} takes neither apply nor revoke")
        if self.kind == "token" and not self.role:
            raise Invalid("the kind token needs role")
        if not is_account and bool(self.hosts) != bool(self.apply):
            raise Invalid("give both hosts and apply, or neither")
        if not is_account and self.hosts and not (self.verify or self.probe):
            raise Invalid("give verify or probe, to tell whether the new value works")
        for name in ("canary", "verify", "revoke", "probe"):
            if getattr(self, name) and not self.hosts:
                raise Invalid(f"{name} needs hosts")

    def is_used_on(self, minion: str) -> bool:
        return any(glob_matcher(pattern)(minion) for pattern in self.hosts)

    def is_canary(self, minion: str) -> bool:
        return any(glob_matcher(pattern)(minion) for pattern in self.canary)


def credentials(settings: MasterSettings) -> dict[str, CredentialDefinition]:
    definitions: dict[str, CredentialDefinition] = {}
    for name, node in settings.credentials.items():
        with within(f"credentials: {name}", place_of(settings.credentials, name)):
            definition = build(CredentialDefinition, node)
            if (backend := parse_reference(definition.secret).backend) not in settings.secrets:
                raise Invalid(f"there is no back end {backend}", hint="add it under `secrets`")
            if any(other.secret == definition.secret for other in definitions.values()):
                raise Invalid("another credential is kept in the same field")
            definitions[parse_name(name)] = definition
    return definitions
