"""Reads `proxies` in the master's settings."""

from collections import Counter

import msgspec

from sentinel.core.config.setting_kinds import Networks
from sentinel.core.config.settings import MasterConfig
from sentinel.core.config.typed_entries import each_entry, read_typed_entry
from sentinel.core.secrets.backends import secret_backends
from sentinel.model.errors import Invalid, Place
from sentinel.model.values import Data
from sentinel.plugin.proxy import Proxy

#: Each proxy takes about a dozen of the master's threads and thirty of its descriptors.
MAX_PROXIES = 200


class Common(msgspec.Struct, kw_only=True):
    """The settings that every type of proxy has."""

    grains: Data = {}
    protected: Networks = []


def read_proxies(config: MasterConfig) -> list[tuple[Proxy, Common]]:
    """Return every proxy with its common settings. A roster's entry gives several."""

    def read(name: str, node: object) -> list[tuple[Proxy, Common]]:
        _, module, common, settings = read_typed_entry(node, "proxies", Common)
        return [(each, common) for each in module.proxies(name, settings, config)]

    with secret_backends(config.paths, config.settings).resolving_secrets():
        entries = each_entry("proxies", config.settings.proxies, read)
        found = [pair for pairs in entries for pair in pairs]
    at = Place(str(config.paths.config / "master"))
    for id, count in Counter(proxy.id for proxy, _ in found).items():
        if count > 1:
            raise Invalid(f"proxies: {id} is named twice", at=at)
    if len(found) > MAX_PROXIES:
        raise Invalid(f"proxies: there are more than {MAX_PROXIES}", at=at)
    return found
