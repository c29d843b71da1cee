"""Secrets in a Kubernetes cluster. The target is its proxy."""

import base64
import re
from typing import Annotated

from sentinel.core.secrets.backend import as_text
from sentinel.core.secrets.masking import remember_secret
from sentinel.host.proxies.types.kubernetes import api_of
from sentinel.host.system.names import Namespace, ObjectName
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.kinds import Kind
from sentinel.model.values import to_bytes, traverse
from sentinel.plugin.context import Context
from sentinel.plugin.safety import Safety
from sentinel.plugin.states import Change, Changes, state

DEFAULT_SAFETY = Safety(proxies=("kubernetes",))

#: An event may not choose which secret is used.
PillarKey = Annotated[str, Kind("key in pillar", use="fixed")]


def _encode_pillar(ctx: Context, path: str) -> dict[str, str]:
    if not (values := traverse(ctx.pillar, path)) or not isinstance(values, dict):
        raise Invalid(f"pillar has no mapping at {path}", hint="it maps each key to its value")
    encoded = {}
    for key, value in values.items():
        if not re.fullmatch(r"[\w.-]{1,253}", str(key), re.ASCII):
            raise Invalid(f"a key in {path} has more than letters, digits and _ . -")
        if value is None:
            raise Invalid(f"pillar has no value at {path}:{key}")
        encoded[str(key)] = base64.b64encode(to_bytes(remember_secret(as_text(value)))).decode()
    return encoded


@state(example="kubernetes.secret_present db namespace=shop data_pillar=shop:db")
def secret_present(
    ctx: Context,
    name: ObjectName,
    data_pillar: PillarKey,
    namespace: Namespace = "default",
    type: str = "Opaque",
) -> Changes:
    """Keep a Secret's data equal to a mapping in pillar. The changes name only its keys."""
    api, data = api_of(ctx), _encode_pillar(ctx, data_pillar)
    secrets = f"/api/v1/namespaces/{namespace}/secrets"
    found = api.find(f"{secrets}/{name}")
    if found and found["type"] != type:
        hint = "give that as `type`, or delete it; Kubernetes cannot change a Secret's type"
        raise SentinelError(f"{namespace}/{name} has the type {found['type']}", hint=hint)

    def write() -> None:
        """Return nothing, since the server's reply holds the secret values."""
        if found:
            api.send("PUT", f"{secrets}/{name}", found | {"data": data})
        else:
            api.send("POST", secrets, {"metadata": {"name": name}, "type": type, "data": data})

    old = (found or {}).get("data", {})
    keys = {
        "added": sorted(data.keys() - old),
        "changed": sorted(key for key in data.keys() & old if data[key] != old[key]),
        "removed": sorted(old.keys() - data),
    }
    if shown := {what: names for what, names in keys.items() if names}:
        verb = "update" if found else "create"
        yield Change(f"{verb} the Secret {namespace}/{name}", shown, write)
