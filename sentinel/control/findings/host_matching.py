"""Matches a scanned host to a minion. An ambiguous host is matched to none."""

from collections import defaultdict
from collections.abc import Iterable
from ipaddress import ip_address

from sentinel.control.findings.values import Host
from sentinel.core.targeting.matching import Subject
from sentinel.model.values import Data

#: The label with which the master's settings say what scanners call a minion.
LABEL = "scanned_as"
_IDENTIFYING_GRAINS = ("ipv4", "ipv6", "fqdn", "host", "nodename")
_MAX_CLAIMS = 1000


def _canonical(value: object) -> str:
    text = str(value).lower().rstrip(".")
    try:
        return str(ip_address(text))
    except ValueError:
        return text


def _is_loopback_or_local(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return text.partition(".")[0] in ("", "localhost")
    return address.is_loopback or address.is_link_local or address.is_unspecified


def _canonical_values(data: Data, key: str) -> list[str]:
    value = data.get(key) or []
    return list(map(_canonical, value[:_MAX_CLAIMS] if isinstance(value, list) else [value]))


class HostDirectory:
    """Finds minions by their `scanned_as` label, their id, or the addresses and names in grains."""

    def __init__(self, minions: Iterable[Subject]) -> None:
        self._by_label = defaultdict[str, set[str]](set)
        self._ids = defaultdict[str, set[str]](set)
        self._by_grain = defaultdict[str, set[str]](set)
        for minion in minions:
            self._ids[_canonical(minion.id)].add(minion.id)
            for each in _canonical_values(minion.labels, LABEL):
                self._by_label[each].add(minion.id)
            for grain in _IDENTIFYING_GRAINS:
                for each in _canonical_values(minion.grains, grain):
                    if not _is_loopback_or_local(each):
                        self._by_grain[each].add(minion.id)

    def candidates(self, host: Host) -> list[str]:
        """The minions that this host may be. One is a match; several make it ambiguous."""

        def among(index: dict[str, set[str]], *keys: str) -> set[str]:
            return {minion for key in keys for minion in index.get(key, ())}

        if labelled := among(self._by_label, host.address, host.name, host.artifact.lower()):
            return sorted(labelled)
        by_id = among(self._ids, host.address, host.name)
        # A minion cannot choose its id, so the id decides between minions that report the address.
        # A name in grains does not: a minion could take another's findings by reporting both.
        if by_id_and_address := by_id & among(self._by_grain, host.address):
            return sorted(by_id_and_address)
        return sorted(by_id | among(self._by_grain, host.address, host.name))
