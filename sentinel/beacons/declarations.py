"""The fields of the built-in beacons' events, for `check` to hold rules against."""

from sentinel.core.targeting import glob_matcher

_LOGGED = "line log_time read_time unconfirmed"
_PROCESS = "pid started exe exe_known cmdline user container ancestors via"
_START = f"{_PROCESS} uid as_user cwd parent parent_cmdline"
_SPIKE = "value threshold clear baseline unit since top"
_SUDO = f"user as_user as_group command cwd tty ambiguous {_LOGGED}"

#: By what follows the minion's id in the tag.
_FIELDS = {
    "ssh_auth/failed": f"address source user port method ends_in_login {_LOGGED}",
    "ssh_auth/accepted": f"address source user port method {_LOGGED}",
    "sshd_log/message": "message line address source user unconfirmed",
    "jail/failed": "address source user line unconfirmed",
    "integrity/*": "path change before after diff by package alert",
    "privilege/escalated": f"{_PROCESS} uid_before uid_after how drill",
    "privilege/unidentified": f"{_PROCESS} uid_before uid_after how drill",
    "privilege/capabilities": f"{_PROCESS} uid capabilities",
    "process/started": _START,
    "process/suspicious": f"{_START} reasons",
    "sudo/granted": _SUDO,
    "sudo/refused": f"{_SUDO} reason attempts",
    "sudo/password_required": f"{_SUDO} reason",
    "sudo/error": f"{_SUDO} reason",
    **{
        f"{name}/{what}": f"{_SPIKE} {more}"
        for name, more in (
            *(("cpu", ""), ("load", ""), ("memory", "")),
            *(("disk", "mount measure"), ("network", "interface direction")),
        )
        for what in ("spike", "recovered")
    },
    "ports/opened": "protocol address port loopback uid pid started name exe user",
    "ports/closed": "protocol address port loopback",
    "service/stopped": "name running",
    "service/started": "name running",
    "inotify/*": "path change",
    "heartbeat/alive": "uptime",
}
_BEACONS = {tag.partition("/")[0] for tag in _FIELDS}
#: Salt's beacons of these names have other tags.
_ALSO_SALTS = ("load", "service")


def fields_of(pattern: str) -> set[str] | None:
    """All that an event with a matching tag can have. None if that is not known.

    It is empty if the pattern names a built-in beacon, and a tag that the beacon never sends.
    """
    match pattern.split("/", 3):
        case ["sentinel" | "salt", "beacon", _, rest] if rest.partition("/")[0] in _BEACONS:
            matches = glob_matcher(rest)
            found = [
                words for tag, words in _FIELDS.items() if matches(tag) or glob_matcher(tag)(rest)
            ]
            if rest.partition("/")[0] in _ALSO_SALTS and rest not in _FIELDS:
                return None
            if found and rest.startswith("jail/"):
                return None  # Its filter's captures are fields too.
            return {field for words in found for field in ("id", *words.split())}
    return None
