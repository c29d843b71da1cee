"""Who asks for something."""

from typing import NamedTuple

ADMIN = "admin"
#: The master's own upkeep, which no setting can refuse.
INTERNAL = "_upkeep"
#: A rule that no role names as a member.
UNBOUND_RULE = "_rule"
#: The central master, on a regional one; and the role that it always has there.
CENTRAL, CENTRAL_ROLE = "central", "_central"


class Principal(NamedTuple):
    name: str
    roles: tuple[str, ...]

    @classmethod
    def internal(cls, name: str) -> "Principal":
        return cls(name, (INTERNAL,))
