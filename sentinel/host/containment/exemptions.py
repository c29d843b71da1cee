"""Lists all that a minion refuses to contain, each with where that comes from."""

import contextlib
from collections.abc import Iterator

from sentinel.core.config.loader import protected_by
from sentinel.core.config.settings import MinionConfig
from sentinel.core.store.connection import Reader
from sentinel.host.containment import lease_store
from sentinel.host.containment.protected_addresses import ProtectedAddresses
from sentinel.model.errors import Invalid
from sentinel.model.exemptions import exemption
from sentinel.model.network import format_network
from sentinel.model.values import Data

_BUILT_IN = {
    "user": "root, and the minion's own user",
    "process": "init, Sentinel, sshd's listener, and the services for logs and the network",
    "file": "Sentinel's files, and those that a login or an undo needs",
}
_SETTINGS = {
    "user": "protected_users",
    "process": "protected_processes",
    "file": "protected_paths",
    "key": "protected_keys",
}


def _origins(config: MinionConfig, setting: str) -> dict[str, str]:
    origins = dict.fromkeys(getattr(config.settings, setting), setting)
    # While a file is broken, the items in force have no place in it.
    with contextlib.suppress(Invalid):
        places = protected_by(config.paths.config, "minion", setting)
        origins |= {item: f"{setting} at {at}" for item, at in places.items() if item in origins}
    return origins


def list_exemptions(
    config: MinionConfig, protection: ProtectedAddresses, db: Reader
) -> Iterator[Data]:
    own = _origins(config, "protected")
    for network, why in protection.protected_networks().items():
        subject = format_network(network)
        yield exemption(config.id, "address", subject, "refused", own.get(subject, why))
    if config.proxy:
        yield from config.proxy.exemptions()
    for kind, subject in () if config.proxy else _BUILT_IN.items():
        yield exemption(config.id, kind, subject, "refused", "built in")
    for kind, setting in _SETTINGS.items():
        for subject, origin in _origins(config, setting).items():
            yield exemption(config.id, kind, subject, "refused", origin)
    for kind, subject, until in lease_store.exempted(db):
        shown = "address" if kind == "firewall" else kind
        yield exemption(config.id, shown, subject, "refused", "lease release --exempt", until)
