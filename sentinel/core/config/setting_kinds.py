"""Annotations that parse and check the values of particular settings."""

import re
from typing import Annotated, Any

from sentinel.core.config.schema import as_one_mapping, build
from sentinel.core.config.yamlfile import place_of
from sentinel.model.errors import Invalid, brief, within
from sentinel.model.keys import SSH_FINGERPRINT
from sentinel.model.kinds import Kind
from sentinel.model.limits import Budget
from sentinel.model.values import Data

SQLITE = "sqlite"


def _parse_protected(value: object) -> str:
    from sentinel.model.network import format_network, parse_network

    return format_network(parse_network(value))


def _parse_fingerprint(value: object) -> str:
    digits = str(value).strip().lower().replace(":", "")
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        hint = "copy it from `sentinel key -F` on the master, where its own is master.pub"
        raise Invalid(f"{brief(value)} is not a fingerprint", hint=hint)
    return bytes.fromhex(digits).hex(":")


Fingerprint = Annotated[str, Kind("fingerprint", _parse_fingerprint)]


def _parse_ssh_fingerprint(value: object) -> str:
    if not re.fullmatch(SSH_FINGERPRINT, str(value)):
        hint = "give the SHA256:... that `ssh-keygen -lf FILE` shows"
        raise Invalid(f"{brief(value)} is not an SSH key's fingerprint", hint=hint)
    return str(value)


def _parse_allowed_name(value: object) -> str:
    from sentinel.model.hostnames import parse_allowed

    return parse_allowed(value)


def _parse_table(value: object) -> str:
    if not re.fullmatch(r"sentinel[a-z0-9_]{0,20}", str(value)):
        raise Invalid(f"{brief(value)} must be `sentinel`, then letters, digits or underscores")
    return str(value)


def parse_store(value: Any) -> Any:
    """Check the `store` setting. A credential reference is resolved later, when it is opened."""
    if isinstance(value, dict) or re.match("postgres(ql)?://", str(value)):
        return value
    if str(value).lower() != SQLITE:
        # Not quoted, since it may hold a password.
        raise Invalid("expected sqlite, or a URL like postgresql://USER@HOST/NAME")
    return SQLITE


def parse_section(value: object) -> Data:
    if not isinstance(value, dict):
        raise Invalid(f"expected `key: value` lines, got {brief(value)}")
    return value


def _parse_labels(value: object) -> Data:
    for minions, labels in (nodes := parse_section(value)).items():
        if not (isinstance(labels, dict) and re.fullmatch(r"[][\w.*?!-]+", minions)):
            raise Invalid(
                f"{brief(minions)} must be an id or a glob, with `key: value` lines under it",
                hint="write it like `'web*': {role: web}`",
                at=place_of(nodes, minions),
            )
    return nodes


def _parse_beacons_by_target(value: object) -> Data:
    for target, beacons in (nodes := parse_section(value)).items():
        from sentinel.core.targeting.matching import check_syntax

        with within(brief(target), place_of(nodes, target)):
            check_syntax(target, "compound")
            for name, options in as_one_mapping(beacons).items():
                with within(f"beacon {name[:80]}"):
                    as_one_mapping(options)
    return nodes


def _parse_budgets(value: object) -> dict[str, Budget]:
    nodes = parse_section(value)
    return {name: build(Budget, node or {}, place_of(nodes, name)) for name, node in nodes.items()}


Networks = list[Annotated[str, Kind("network", _parse_protected)]]
#: Budgets, keyed by a glob of function names.
Budgets = Annotated[dict[str, Budget], Kind("budgets", _parse_budgets)]
#: A mapping that keeps its line numbers, for the package that reads it.
Section = Annotated[Data, Kind("a mapping", parse_section)]


Labels = Annotated[dict[str, Data], Kind("labels", _parse_labels)]
BeaconsByTarget = Annotated[Data, Kind("beacons by target", _parse_beacons_by_target)]
AllowedName = Annotated[str, Kind("DNS name or network", _parse_allowed_name)]
TableName = Annotated[str, Kind("table", _parse_table)]
KeyFingerprint = Annotated[str, Kind("fingerprint", _parse_ssh_fingerprint)]
