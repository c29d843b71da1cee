"""The minion's grains: what it finds, then its `grains` file, then its settings."""

from pathlib import Path

import msgspec

from sentinel.core.atomic_write import replace_file
from sentinel.core.config.settings import MinionConfig
from sentinel.core.config.yamlfile import read_mapping
from sentinel.host import facts
from sentinel.model.values import MAX_GRAINS_BYTES, Data, check_size, normalise


def proxy_grains_file(config: MinionConfig) -> Path:
    """Where a proxy's grains are cached, since its target may be slow or unreachable."""
    return config.paths.state / "found-grains.json"


def refresh_proxy_grains(config: MinionConfig) -> None:
    if config.proxy:
        grains = normalise(config.proxy.grains())
        replace_file(proxy_grains_file(config), msgspec.json.encode(grains))


def load_grains(config: MinionConfig) -> Data:
    file = config.paths.config / "grains"
    configured = {**(read_mapping(file) if file.exists() else {}), **config.settings.grains}
    if config.proxy:
        cache = proxy_grains_file(config)
        cached = msgspec.json.decode(cache.read_bytes()) if cache.exists() else {}
        detected = {**cached, **config.proxy.given_grains, "proxytype": config.proxy.type}
    else:
        detected = facts.grains(config.id)
    return {**detected, **normalise(configured), "id": config.id}


def packed_grains(config: MinionConfig) -> bytes:
    packed = msgspec.msgpack.encode(load_grains(config))
    check_size("the grains", len(packed), MAX_GRAINS_BYTES)
    return packed
