"""Turns what each rule says it covers into which rules cover each technique and control."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sentinel.model.values import Data

_FRAMEWORKS = ("ATT&CK", "CSF", "CIS", "other")
#: Weakest first. A mode's place here is its score in a layer.
_COLOURS = {"paused": "#d9d9d9", "observe": "#fde9a6", "approve": "#a9d3f0", "enforce": "#7cc98a"}
_MODES = list(_COLOURS)


def _claims(rule: Data) -> Iterator[tuple[str, str]]:
    for technique in rule["attack"]:
        is_id = re.fullmatch(r"T\d{4}(\.\d{3})?", technique.upper())
        yield ("ATT&CK", technique.upper()) if is_id else ("other", technique)
    for control in rule["controls"]:
        match = re.fullmatch(r"(?:NIST )?(CSF|CIS) +(\S+)", control.upper())
        yield (match[1], match[2]) if match else ("other", control)


def _sort_key(claim: tuple[str, str]) -> tuple[int, str]:
    """Sort by framework, and then by number, so that CIS 5.4 comes before 13.1."""
    return _FRAMEWORKS.index(claim[0]), re.sub(r"\d+", lambda n: n[0].zfill(6), claim[1])


def covered_by(rules: Iterable[Data]) -> list[Data]:
    """`rules` are as `rule list` gives them. An item's mode is the strongest of its rules'."""
    by_claim: defaultdict[tuple[str, str], list[Data]] = defaultdict(list)
    for rule in rules:
        mode = "paused" if rule.get("paused") else rule["mode"]
        for claim in set(_claims(rule)):
            by_claim[claim].append({"name": rule["name"], "mode": mode})
    return [
        {
            "framework": framework,
            "id": id,
            "mode": max((rule["mode"] for rule in by_claim[framework, id]), key=_MODES.index),
            "rules": by_claim[framework, id],
        }
        for framework, id in sorted(by_claim, key=_sort_key)
    ]


def navigator_layer(items: list[Data]) -> Data:
    """Build an ATT&CK Navigator layer, in version 4.5 of its format."""
    techniques: dict[str, Data] = {
        item["id"]: {
            "techniqueID": item["id"],
            "score": _MODES.index(item["mode"]),
            "color": _COLOURS[item["mode"]],
            "metadata": [{"name": rule["name"], "value": rule["mode"]} for rule in item["rules"]],
        }
        for item in items
        if item["framework"] == "ATT&CK"
    }
    # Navigator folds sub-techniques away unless their parent says otherwise.
    for parent in {id.partition(".")[0] for id in techniques if "." in id}:
        techniques.setdefault(parent, {"techniqueID": parent})["showSubtechniques"] = True
    return {
        "name": "Sentinel",
        "description": "The techniques that rules name, by the strongest mode among those rules",
        "domain": "enterprise-attack",
        "versions": {"navigator": "4.9.0", "layer": "4.5"},
        "techniques": [techniques[id] for id in sorted(techniques)],
        "gradient": {"colors": [*_COLOURS.values()], "minValue": 0, "maxValue": len(_MODES) - 1},
        "legendItems": [{"label": mode, "color": colour} for mode, colour in _COLOURS.items()],
    }
