"""Common Event Format: one line, whatever the values hold."""

from sentinel import __version__
from sentinel.master.forwarders.formats.common_fields import meaning_of
from sentinel.model.values import Data, to_json

_IN_HEADER = str.maketrans({"\\": "\\\\", "|": "\\|", "\n": " ", "\r": " "})
_IN_VALUE = str.maketrans({"\\": "\\\\", "=": "\\=", "\n": "\\n", "\r": "\\r"})
_SEVERITIES = {1: 1, 2: 3, 3: 6, 4: 8}


def document(event: Data) -> str:
    it = meaning_of(event)
    is_ipv6 = ":" in (it.address or "")
    labelled = {"cause": event["cause"], "rule": it.rule, "job": it.job, "command": it.command}
    labelled["data"] = to_json(event["data"])
    fields = {
        "rt": round(it.seconds * 1000),
        "externalId": event["id"],
        "dvchost": it.host,
        "act": it.function or it.change,
        "outcome": {True: "success", False: "failure", None: None}[it.success],
        "c6a2" if is_ipv6 else "src": it.address,
        "c6a2Label": "Source IPv6 Address" if is_ipv6 else None,
        "spt": it.port if it.kind == "login" else None,
        "duser" if it.kind == "login" else "suser": it.user,
        **({} if it.kind == "login" else {"duser": it.target_user}),
        "spid": it.pid,
        "sproc": it.executable,
        "filePath": it.path,
        "fileHash": it.sha256,
        "msg": it.message,
    }
    for number, (label, value) in enumerate(labelled.items(), 1):
        fields |= {f"cs{number}Label": label, f"cs{number}": value} if value else {}
    header = (
        "Sentinel",
        "Sentinel",
        __version__,
        it.action,
        event["tag"][:512],
        _SEVERITIES[it.level],
    )
    pairs = (f"{key}={str(v).translate(_IN_VALUE)}" for key, v in fields.items() if v is not None)
    return "|".join(
        ["CEF:0", *(str(each).translate(_IN_HEADER) for each in header), " ".join(pairs)]
    )
