"""`rule list`."""

from sentinel.bus.control_socket import MasterDown, ask
from sentinel.cli.options import Invocation
from sentinel.cli.output import print_json, print_table, tell
from sentinel.core.config.loader import load_master
from sentinel.model.errors import Invalid
from sentinel.model.units import format_duration
from sentinel.model.values import Data, normalise


def list_rules(invocation: Invocation) -> int:
    """Those in force if a master runs, and otherwise those in the files."""
    invocation.parse()
    config, errors = load_master(invocation.folder), list[Invalid]()
    try:
        rules = list(ask(config.paths, "rule.list"))
    except MasterDown:
        from sentinel.reactor.loader import RuleLoader

        loaded, errors = RuleLoader(config).load()
        rules = [normalise(rule.view()) for rule in loaded.rules]
    if invocation.wants_json:
        print_json(rules)
    elif rules:
        print_table([_row(rule) for rule in rules], ("name", "mode", "match", "when", "does"))
    else:
        tell(f"There is no rule in {config.paths.config / 'reactor.d'}.")
    for error in errors:
        tell(str(error))
    return Invalid.status if errors else 0


def _row(rule: Data) -> Data:
    when = "each"
    if count := rule["count"]:
        when = f"{count['at_least']} in {format_duration(count['within'])}"
    elif sequence := rule["sequence"]:
        when = f"{len(sequence['steps'])} steps in {format_duration(sequence['within'])}"
    elif absent := rule["absent"]:
        when = f"none for {format_duration(absent['for'])}"
    return {
        **rule,
        "match": ", ".join(rule["match"]),
        "mode": rule["mode"] + " (paused)" * bool(rule.get("paused")),
        "when": when,
        "does": ", ".join(rule["functions"]),
    }
