"""Names and ids, with the grammar of each that crosses a trust boundary, and `Principal`."""

import os
import re
import time
from typing import NamedTuple

from sentinel.model.errors import Invalid, brief

#: The origin of the master's own events. No minion can take it: ids don't start with `_`.
MASTER = "_master"

NAME_PATTERN = r"\A[A-Za-z0-9][A-Za-z0-9_.-]{0,252}\Z"
EVENT_ID_PATTERN = r"\A[0-9a-f]{32}\Z"
JOB_ID_PATTERN = r"\A[0-9a-f]{20,32}\Z"
LEASE_ID_PATTERN = r"\A[0-9a-f]{12}\Z"
ADMIN = "admin"
#: The role of the master's own maintenance work, which no setting can refuse.
INTERNAL = "_upkeep"
#: The role of a rule that no configured role lists as a member.
UNBOUND_RULE = "_rule"
#: On a regional master: the central master's name, and the role that it always has.
CENTRAL, CENTRAL_ROLE = "central", "_central"


class Principal(NamedTuple):
    """A user, token, rule or part of the master, with its roles."""

    name: str
    roles: tuple[str, ...]

    @classmethod
    def internal(cls, name: str) -> "Principal":
        return cls(name, (INTERNAL,))


def is_name(text: str) -> bool:
    return bool(re.match(NAME_PATTERN, text)) and ".." not in text


def parse_name(value: object) -> str:
    """The name of a minion, a rule or a beacon."""
    text = str(value)
    if value is None or not is_name(text):
        raise Invalid(
            f"{brief(value)} is not a valid name",
            hint="use up to 253 letters, digits, dots, dashes and underscores, "
            "and start with a letter or digit",
        )
    return text


def parse_job_id(value: object) -> str:
    if not re.match(JOB_ID_PATTERN, str(value)):
        raise Invalid(f"{brief(value)} is not a job id")
    return str(value)


def derive_id(*parts: str) -> str:
    """The same id for the same parts, so that doing a thing again is seen as a repeat."""
    import hashlib

    joined = "\0".join(parts).encode("utf-8", "surrogatepass")
    return hashlib.blake2b(joined, digest_size=16).hexdigest()


def new_id() -> str:
    # Time comes first so that new ids sit together in an index.
    return f"{time.time_ns() // 1000:014x}{os.urandom(9).hex()}"
