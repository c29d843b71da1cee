"""What an event means, in terms that every format has. A field of the wrong type is left out."""

from datetime import datetime
from ipaddress import ip_address
from typing import Any, Literal

import msgspec

from sentinel.model.values import Data

Kind = Literal["login", "sudo", "file", "process", "escalation", "finding", "lease", "job", "other"]
#: From 1, informational, to 4, high.
Level = Literal[1, 2, 3, 4]

_LEVELS: dict[str, Level] = {
    **dict.fromkeys(("failed", "refused", "observed", "held", "spike", "opened"), 2),
    **dict.fromkeys(("fired", "suspicious", "lost", "contested", "failing", "capabilities"), 3),
    **dict.fromkeys(("escalated", "tripped"), 4),
}


class CommonFields(msgspec.Struct, kw_only=True):
    kind: Kind = "other"
    #: The tag without the names and ids in it, such as `ssh_auth/failed`.
    action: str
    host: str
    seconds: float
    level: Level = 1
    success: bool | None = None
    message: str | None = None
    user: str | None = None
    target_user: str | None = None
    address: str | None = None
    port: int | None = None
    path: str | None = None
    sha256: str | None = None
    change: str | None = None
    pid: int | None = None
    executable: str | None = None
    command: str | None = None
    rule: str | None = None
    job: str | None = None
    function: str | None = None
    lease_kind: str | None = None
    subject: str | None = None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _number(value: Any, most: int) -> int | None:
    return value if type(value) is int and 0 <= value <= most else None


def _address(value: Any) -> str | None:
    try:
        return str(ip_address(value.partition("%")[0])) if isinstance(value, str) else None
    except ValueError:
        return None


def _classify(tag: str, data: Data) -> tuple[Kind, str, bool | None]:
    match tag.split("/"):
        case ["sentinel", "beacon", _, "ssh_auth", outcome]:
            return "login", f"ssh_auth/{outcome}", outcome == "accepted"
        case ["sentinel", "beacon", _, "sudo", outcome]:
            return "sudo", f"sudo/{outcome}", outcome == "granted"
        case ["sentinel", "beacon", _, "integrity", *_] | [
            "sentinel",
            "minion",
            _,
            "integrity",
            "own",
        ]:
            return "file", "integrity/own" if "/minion/" in tag[:16] else "integrity", None
        case ["sentinel", "beacon", _, "privilege" | "process" as beacon, what]:
            return "process" if beacon == "process" else "escalation", f"{beacon}/{what}", None
        case ["sentinel", "rule", _, "fired" | "observed" | "held" | "tripped" as outcome]:
            return "finding", f"rule/{outcome}", None
        case ["sentinel", "lease", _, change]:
            return "lease", f"lease/{change}", True
        case ["sentinel", "job", _, "ret" | "expired" as how, _]:
            return "job", f"job/{how}", data.get("success") is True
        case ["sentinel", "beacon", _, *rest]:
            return "other", "/".join(rest[:2]), None
        case ["sentinel", "master" | "audit" as family, *rest]:
            return "other", "/".join([family, *rest]), None
        case ["sentinel", family, _, *rest]:
            return "other", "/".join([family, *rest[:1], *rest[1:][-1:]]), None
    return "other", tag, None


def level_of(tag: str) -> Level:
    action = _classify(tag, {})[1]
    return _LEVELS.get(action.rpartition("/")[2], 3 if action == "integrity" else 1)


def meaning_of(event: Data) -> CommonFields:
    data = event["data"]
    kind, action, success = _classify(event["tag"], data)
    state = data.get("after") or data.get("before")
    meaning = CommonFields(
        kind=kind,
        action=action,
        # What a rule decides is about the host that the event came from.
        host=(kind == "finding" and _text(data.get("origin"))) or event["origin"],
        seconds=datetime.fromisoformat(event["time"]).timestamp(),
        level=level_of(event["tag"]),
        success=success,
        message=_text(data.get("line") or data.get("raw") or data.get("reason")),
        user=_text(data.get("user")),
        target_user=_text(data.get("as_user")) or ("root" if data.get("uid_after") == 0 else None),
        address=_address(data.get("subject" if kind == "lease" else "address")),
        port=_number(data.get("port"), 65535),
        path=_text(data.get("path")),
        sha256=_text(state.get("hash")) if isinstance(state, dict) else None,
        change=_text(data.get("change")),
        pid=_number(data.get("pid"), 1 << 22),
        executable=_text(data.get("exe")),
        command=_text(data.get("cmdline") or data.get("command")),
        rule=_text(data.get("rule")),
        job=_text(data.get("jid")),
        function=_text(data.get("fun")),
        lease_kind=_text(data.get("kind")) if kind == "lease" else None,
        subject=_text(data.get("subject")),
    )
    lacks = {"file": not meaning.path, "process": not meaning.pid, "escalation": not meaning.pid}
    if lacks.get(kind) or (kind in ("login", "sudo") and meaning.user is None):
        meaning.kind = "other"
    return meaning


def pruned(document: Data) -> Data:
    """Without the fields that have no value."""
    inner = ((key, pruned(v) if isinstance(v, dict) else v) for key, v in document.items())
    return {key: value for key, value in inner if value is not None and value != {}}
