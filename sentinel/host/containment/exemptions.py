"""Lists all that a minion refuses to contain, and the reason or setting behind each."""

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
from sentinel.plugin.registry import containment_actions


def _origins(config: MinionConfig, setting: str) -> dict[str, str]:
    origins = dict.fromkeys(getattr(config.settings, setting), setting)
    # While a settings file is broken, the lines of the items in force are not known.
    with contextlib.suppress(Invalid):
        places = protected_by(config.paths.config, "minion", setting)
        origins |= {item: f"{setting} at {at}" for item, at in places.items() if item in origins}
    return origins


def list_exemptions(
    config: MinionConfig, protection: ProtectedAddresses, db: Reader
) -> Iterator[Data]:
    origins = _origins(config, "protected")
    for network, why in protection.protected_networks().items():
        subject = format_network(network)
        yield exemption(config.id, "address", subject, "refused", origins.get(subject, why))
    if config.proxy:
        yield from config.proxy.exemptions()
    actions = list(dict.fromkeys(containment_actions()))
    for action in actions:
        if action.always_protected and not config.proxy:
            yield exemption(config.id, action.kind, action.always_protected, "refused", "built in")
    for action in actions:
        if action.protected_setting:
            for subject, origin in _origins(config, action.protected_setting).items():
                yield exemption(config.id, action.kind, subject, "refused", origin)
    for kind, subject, until in lease_store.exempted(db):
        shown_kind = "address" if kind == "firewall" else kind
        yield exemption(config.id, shown_kind, subject, "refused", "lease release --exempt", until)
