"""`rule coverage`."""

from pathlib import Path

import msgspec

from sentinel.bus.control_socket import MasterDown, ask
from sentinel.cli.options import Invocation
from sentinel.cli.output import print_json, print_table, tell
from sentinel.core.config.loader import load_master
from sentinel.model.errors import Invalid, Place
from sentinel.model.values import Data, normalise
from sentinel.reactor.coverage import covered_by, navigator_layer


def coverage(invocation: Invocation) -> int:
    """Of the rules in force if a master runs, and otherwise of those in the files."""
    parser = invocation.parser()
    parser.add_argument("--layer", metavar="FILE", help="also write an ATT&CK Navigator layer")
    args = invocation.parse(parser)
    config, errors = load_master(invocation.folder), list[Invalid]()
    try:
        rules = list(ask(config.paths, "rule.list"))
    except MasterDown:
        from sentinel.reactor.loader import RuleLoader

        loaded, errors = RuleLoader(config).load()
        rules = [normalise(rule.view()) for rule in loaded.rules]
    items = covered_by(rules)
    if args.layer:
        _write(args.layer, navigator_layer(items))
    if invocation.wants_json:
        print_json(items)
    elif items:
        print_table([_row(item) for item in items], ("framework", "id", "mode", "rules"))
    if bare := [rule["name"] for rule in rules if not (rule["attack"] or rule["controls"])]:
        tell(f"{len(bare)} rule(s) have no `attack` or `controls`: {', '.join(bare[:20])}")
    elif not rules:
        tell(f"There is no rule in {config.paths.config / 'reactor.d'}.")
    for error in errors:
        tell(str(error))
    return Invalid.status if errors else 0


def _write(name: str, layer: Data) -> None:
    try:
        Path(name).write_bytes(msgspec.json.format(msgspec.json.encode(layer)) + b"\n")
    except OSError as error:
        raise Invalid(f"cannot be written: {error.strerror}", at=Place(name)) from None


def _row(item: Data) -> Data:
    names = (
        rule["name"] + f" ({rule['mode']})" * (rule["mode"] != item["mode"])
        for rule in item["rules"]
    )
    return {**item, "rules": ", ".join(names)}
