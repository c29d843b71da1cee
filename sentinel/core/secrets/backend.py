"""What every back end has in common, and how a secret in one is named."""

import re
from typing import Annotated, Any, NamedTuple, Protocol

import msgspec

from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.kinds import Duration, Kind
from sentinel.model.values import Data, parse_json, to_json

#: A path has nothing that a URL would read as more than a name.
_REFERENCE = re.compile(r"([\w.-]+):([\w.+=@:/-]+)(?:#([^\s#]{1,200}))?", re.ASCII)
#: In a job's memo: the secrets that its templates have been given, by name.
FETCHED = "fetched secrets"


class SecretUnavailable(Invalid):
    """A secret cannot be had. Whatever needs it fails at once, and is not tried again."""

    status = 1


class SecretMissing(SentinelError):
    """The back end answered, and has no such secret."""


class Reference(NamedTuple):
    backend: str
    path: str
    field: str | None

    def __str__(self) -> str:
        return f"{self.backend}:{self.path}" + (f"#{self.field}" if self.field else "")


def parse_reference(text: object) -> Reference:
    found = _REFERENCE.fullmatch(text) if isinstance(text, str) else None
    if not found or {".", ".."} & set(found[2].split("/")):
        # Not quoted, since a secret may have been given in its place.
        raise Invalid("this does not name a secret", hint="write it like vault:app/db#password")
    return Reference(found[1], found[2], found[3])


#: An event may not choose which secret is used.
SecretName = Annotated[str, Kind("secret", lambda text: str(parse_reference(text)), "fixed")]


class BackendSettings(msgspec.Struct, kw_only=True):
    #: By a glob of minions' ids: globs of the paths that they may read.
    allow: dict[str, list[str]] = {}
    cache: Duration = 30
    #: Fields that are not masked, so that a host's or an account's name stays readable.
    public: list[str] = msgspec.field(
        default_factory=lambda: ["user", "username", "host", "port", "database", "dbname", "engine"]
    )


class StoredSecret(NamedTuple):
    value: str | Data
    #: For a back end that can refuse a write if another came first.
    version: int = 0


class Backend(Protocol):
    def read(self, path: str) -> StoredSecret:
        """Raises Missing, or any other SentinelError."""

    def write(self, path: str, fields: Data, version: int) -> None: ...


def fields_of(value: str | Data) -> Data | None:
    """Back ends that hold only text have fields as a JSON object."""
    try:
        parsed: Any = parse_json(value) if isinstance(value, str) else value
    except Invalid:
        return None
    return parsed if isinstance(parsed, dict) else None


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)
