"""The native event, with the field names of Splunk's Common Information Model beside it."""

import posixpath

from sentinel.master.forwarders.formats.common_fields import CommonFields, meaning_of, pruned
from sentinel.model.values import Data

_SEVERITIES = {1: "informational", 2: "low", 3: "medium", 4: "high"}


def _action(it: CommonFields) -> str | None:
    if it.kind == "file":
        return "acl_modified" if it.change == "attributes" else it.change
    if it.kind == "lease":
        return "allowed" if it.action.endswith("ended") else "blocked"
    return {True: "success", False: "failure", None: None}[it.success]


def document(event: Data) -> Data:
    it = meaning_of(event)
    fields = {
        "vendor_product": "Sentinel",
        "app": it.program or "sentinel",
        "action": _action(it),
        "signature": (it.kind == "finding" and it.rule) or it.action,
        "severity": _SEVERITIES[it.level],
        "dest": it.host,
        "src": it.address,
        "src_port": it.port if it.kind == "login" else None,
        "user": it.target_user or it.user,
        "src_user": it.user if it.target_user else None,
        "file_path": it.path,
        "file_name": it.path and posixpath.basename(it.path),
        "file_hash": it.sha256,
        "process": it.command,
        "process_id": it.pid,
        "process_path": it.executable,
        "process_name": it.executable and posixpath.basename(it.executable),
    }
    # Splunk keeps `tag` for its own use.
    return {"event_tag" if key == "tag" else key: value for key, value in event.items()} | pruned(
        fields
    )
