"""What a master tells the others on its store about itself, and how two may disagree."""

import msgspec

from sentinel import __version__
from sentinel.bus.keys import MasterKeys, fingerprint
from sentinel.config.settings import MasterConfig
from sentinel.model.errors import Invalid, Place
from sentinel.model.names import derive_id
from sentinel.model.values import normalise
from sentinel.reactor.rules import RuleSet
from sentinel.syndic.dialling import own_key

#: If these differ, what happens depends on which master is asked, or is the owner.
_COMMON_SETTINGS = (
    *("protected", "forwarders", "tickets", "notify", "schedule", "labels", "nodegroups"),
    *("roles", "publisher_acl", "publisher_acl_blacklist", "rule_budgets", "fleet_budgets"),
    *("syndics", "syndic_master", "syndic_id", "syndic_events", "syndic_rules", "syndic_states"),
)
#: In seconds. A job from `exec` expires in five, by the clock of whichever master looks at it.
_MOST_SKEW = 2


class Card(msgspec.Struct, frozen=True):
    name: str
    version: str
    #: Fingerprints: its identity's, and then those of the keys that it succeeded.
    identities: list[str]
    runs_proxies: bool
    #: Short, so that they give away nothing of a password in a setting.
    digests: dict[str, str]
    clock_lead: float = 0

    def with_rules(self, rules: RuleSet) -> "Card":
        each = [
            (r.name, r.version, r.mode, {n: sorted(v) for n, v in r.lists.items()})
            for r in rules.rules
        ]
        return msgspec.structs.replace(
            self, digests=self.digests | {"rules": _digest(sorted(each))}
        )

    def differences(self, other: "Card") -> list[str]:
        both = self.digests.keys() & other.digests.keys()
        found = sorted(name for name in both if self.digests[name] != other.digests[name])
        return found + ["clock"] * (abs(self.clock_lead - other.clock_lead) > _MOST_SKEW)


def _digest(value: object) -> str:
    plain = normalise(msgspec.to_builtins(value, enc_hook=str), -8)
    return derive_id(msgspec.json.encode(plain, order="sorted").decode())[:6]


def own_card(config: MasterConfig, keys: MasterKeys) -> Card:
    settings, now = config.settings, fingerprint(keys.identity)
    earlier = [each for each in map(fingerprint, keys.pedigree.identities()) if each != now]
    digests = {name: _digest(getattr(settings, name)) for name in _COMMON_SETTINGS}
    digests["identity"] = _digest(now)
    if settings.syndic_master:
        digests["syndic.key"] = _digest(fingerprint(own_key(config).public))
    name = normalise(settings.name)
    return Card(name, __version__, [now, *earlier], settings.runs_proxies, digests)


def require_fit(own: Card, other: Card, config: MasterConfig) -> None:
    if own.identities[0] not in other.identities and other.identities[0] not in own.identities:
        raise Invalid(
            f"the master {other.name} uses this store with another identity",
            hint="minions trust one identity, so copy that master's folder over this one",
            at=Place(str(config.paths.keys)),
        )
    if own.runs_proxies and other.runs_proxies:
        raise Invalid(
            f"the master {other.name} runs the proxies already, and their leases are on its disk",
            hint=f"set `proxies_on: {other.name}` on every master, and give each its own master_id",
            at=Place(str(config.paths.config / "master")),
        )
