"""Open Cybersecurity Schema Framework."""

import posixpath

from sentinel import __version__
from sentinel.master.forwarders.formats.common_fields import CommonFields, meaning_of, pruned
from sentinel.model.units import parse_instant
from sentinel.model.values import Data

VERSION = "1.3.0"

_AUTHENTICATION, _FILE, _PROCESS, _FINDING, _REMEDIATION = 3002, 1001, 1007, 2004, 7001
_OTHER = 99
_FILE_ACTIVITIES = {"created": 1, "modified": 3, "deleted": 4, "attributes": 6}
_SHA256 = 3


def _file(path: str | None, sha256: str | None = None) -> Data | None:
    hashes = sha256 and [{"algorithm_id": _SHA256, "value": sha256}]
    return (
        {"path": path, "name": posixpath.basename(path), "type_id": 0, "hashes": hashes}
        if path
        else None
    )


def _classified(it: CommonFields, event: Data) -> tuple[int, int, Data]:
    """The class, the activity, and the class's own fields."""
    device = {"device": {"name": it.host, "type_id": 0}}
    # The schema demands an actor, and a file watch does not know one.
    actor = {"actor": {"user": {"name": it.user or "unknown"}}}
    if it.kind in ("login", "sudo"):
        is_sudo = it.kind == "sudo"
        return _AUTHENTICATION, 1, {
            "user": {"name": (is_sudo and it.target_user) or it.user},
            "service": {"name": it.program},
            "dst_endpoint": {"name": it.host},
            "src_endpoint": it.address and {"ip": it.address, "port": it.port},
            **(actor if is_sudo else {}),
        }  # fmt: skip
    if it.kind == "file":
        activity = _FILE_ACTIVITIES.get(str(it.change), _OTHER)
        return _FILE, activity, {"file": _file(it.path, it.sha256), **device, **actor}
    if it.kind in ("process", "escalation"):
        process = {"pid": it.pid, "cmd_line": it.command, "file": _file(it.executable)}
        return _PROCESS, 1 if it.kind == "process" else 5, {"process": process, **device, **actor}
    if it.kind == "finding":
        analytic = {"name": it.rule or it.action, "type_id": 1}
        finding = {"uid": event["id"], "title": f"{it.rule}: {it.action}", "analytic": analytic}
        return _FINDING, 1, {"finding_info": finding, **device}
    if it.kind in ("lease", "job"):
        activity = _OTHER if it.kind == "job" else 3 if it.action.endswith("ended") else 1
        return _REMEDIATION, activity, {"command_uid": it.job or event["id"]}
    return 0, _OTHER, {}


def document(event: Data) -> Data:
    it = meaning_of(event)
    class_uid, activity, own = _classified(it, event)
    fields = {
        "class_uid": class_uid,
        "category_uid": class_uid // 1000,
        "activity_id": activity,
        "activity_name": it.action if activity == _OTHER else None,
        "type_uid": class_uid * 100 + activity,
        "time": round(it.seconds * 1000),
        "severity_id": it.level,
        "status_id": {True: 1, False: 2, None: None}[it.success],
        "message": it.message or event["tag"],
        "metadata": {
            "version": VERSION,
            "product": {"name": "Sentinel", "vendor_name": "Sentinel", "version": __version__},
            "uid": event["id"],
            "correlation_uid": event["cause"] or event["id"],
            "event_code": it.action,
            "logged_time": round(parse_instant(event["received"]) * 1000),
        },
        **own,
    }
    return pruned(fields) | {
        "unmapped": {key: event[key] for key in ("tag", "origin", "cause", "data")}
    }
