"""A set of texts that a condition searches, as networks or as globs, however long it is."""

from collections.abc import Callable
from functools import cached_property

from sentinel.core.targeting import any_glob_matcher, is_glob
from sentinel.model.network import Network, parse_network


class NamedList(frozenset[str]):
    """It holds its own indexes, so finding them compares no lists, and they are freed with it."""

    def index_networks(self) -> None:
        """Build the index now, so that no event has to wait for it."""
        _ = self._prefixes

    @cached_property
    def _prefixes(self) -> dict[tuple[int, int], set[int]]:
        """The networks' leading bits, by IP version and prefix length."""
        table: dict[tuple[int, int], set[int]] = {}
        for network in map(parse_network, self):
            prefix = int(network.network_address) >> network.max_prefixlen - network.prefixlen
            table.setdefault((network.version, network.prefixlen), set()).add(prefix)
        return table

    def has_network_around(self, inner: Network) -> bool:
        address = int(inner.network_address)
        return any(
            address >> inner.max_prefixlen - length in prefixes
            for (version, length), prefixes in self._prefixes.items()
            if version == inner.version and length <= inner.prefixlen
        )

    @cached_property
    def _glob_matcher(self) -> Callable[[str], object]:
        globs = set(filter(is_glob, self))
        # Feeds hold many like `*.example.org`. Those are looked up, and not tried one by one.
        endings = {glob[1:] for glob in globs if glob[0] == "*" and not is_glob(glob[1:])}
        lengths = set(map(len, endings))
        matches_other = any_glob_matcher(globs - {f"*{ending}" for ending in endings})
        return lambda text: (
            any(text[len(text) - length :] in endings for length in lengths) or matches_other(text)
        )

    def has_glob_for(self, text: str) -> bool:
        return (text in self and not is_glob(text)) or bool(self._glob_matcher(text))
