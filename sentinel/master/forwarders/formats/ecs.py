"""Elastic Common Schema. Every field has one type, so no event clashes with a mapping."""

import posixpath

from sentinel import __version__
from sentinel.master.forwarders.formats.common_fields import CommonFields, meaning_of, pruned
from sentinel.model.values import Data, to_json

VERSION = "8.11.0"

_CATEGORIES = {
    "login": ("authentication", "start"),
    "sudo": ("authentication", "start"),
    "process": ("process", "start"),
    "escalation": ("process", "change"),
    "finding": ("intrusion_detection", "info"),
    "job": ("configuration", "info"),
}
_CHANGES = {"created": "creation", "deleted": "deletion"}
_CONTAINED = {"user": "iam", "key": "iam", "process": "process", "file": "file"}
_SEVERITIES = {1: 0, 2: 21, 3: 47, 4: 73}


def _category(it: CommonFields) -> tuple[str, str] | None:
    if it.kind == "file":
        return "file", _CHANGES.get(str(it.change), "change")
    if it.kind == "lease":
        if category := _CONTAINED.get(str(it.lease_kind)):
            return category, "change"
        return "network", "allowed" if it.action.endswith("ended") else "denied"
    return _CATEGORIES.get(it.kind)


def document(event: Data) -> Data:
    it = meaning_of(event)
    category, outcomes = _category(it), {True: "success", False: "failure", None: None}
    own = {key: event[key] for key in ("tag", "origin", "cause", "depth")}
    fields = {
        "@timestamp": event["time"],
        "ecs": {"version": VERSION},
        "message": it.message or event["tag"],
        "event": {
            "id": event["id"],
            "kind": "alert" if it.kind == "finding" else "event",
            "category": category and [category[0]],
            "type": category and [category[1]],
            "action": it.action,
            "outcome": outcomes[it.success],
            "severity": _SEVERITIES[it.level],
            "created": event["received"],
            "module": "sentinel",
            "original": to_json(event),
        },
        "agent": {"type": "sentinel", "version": __version__},
        "host": {"name": it.host},
        "user": {"name": it.user, "effective": {"name": it.target_user}},
        "source": {"ip": it.address, "port": it.port if it.kind == "login" else None},
        "file": {
            "path": it.path,
            "name": it.path and posixpath.basename(it.path),
            "hash": {"sha256": it.sha256},
        },
        "process": {"pid": it.pid, "executable": it.executable, "command_line": it.command},
        "rule": {"name": it.rule},
        "sentinel": {**own, "jid": it.job, "function": it.function, "subject": it.subject},
    }
    return pruned(fields)
