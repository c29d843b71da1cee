"""Who asks for something."""

from typing import NamedTuple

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
