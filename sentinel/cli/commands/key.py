"""`key`, with the flags of salt-key."""

import argparse

from sentinel.cli.command import Command
from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.output import confirm, print_json, print_lines, tell
from sentinel.cli.progress import without_progress
from sentinel.core.config.loader import load_master
from sentinel.core.config.settings import MasterConfig
from sentinel.model.errors import NoAnswer, brief
from sentinel.model.keys import (
    ACTS_ON,
    GROUPS,
    KeyAct,
    changed_names,
    fingerprints_by_group,
    names_by_group,
)
from sentinel.model.values import Data

_ACTS: tuple[KeyAct, ...] = ("accept", "reject", "delete")
_INCLUDABLE = ("accepted", "rejected", "denied")
_TITLES = {
    "local": "Local Keys",
    **{group: f"{state.title()} Keys" for state, group in GROUPS.items()},
}


def _parse(command: Command) -> argparse.Namespace:
    add = command.parser.add_mutually_exclusive_group().add_argument
    add("-L", "--list-all", action="store_true", help="list all keys (the default)")
    add("--list", choices=list(GROUPS), help="list the keys in one state")
    for act in (*_ACTS, "finger"):
        what = "show the fingerprints of" if act == "finger" else act
        add(f"-{act[0]}", f"--{act}", metavar="ID", help=f"{what} the keys that match a glob")
        every = {"dest": act, "action": "store_const", "const": "*", "help": f"{what} all keys"}
        add(f"-{act[0].upper()}", f"--{act}-all", **every)  # type: ignore[arg-type]
    command.flag("-y", "--yes", help="do not ask")
    for state in (*_INCLUDABLE, "all"):
        command.flag(f"--include-{state}", help=f"act on {state} keys too")
    return command.parse()


def key(command: Command) -> int:
    args, config = _parse(command), load_master(command.folder)
    act = next((act for act in _ACTS if getattr(args, act) is not None), None)
    pattern = getattr(args, act) if act else args.finger or "*"
    (listing,) = ask_or_perform(config, "key.list", pattern=pattern)
    groups: Data
    if act:
        groups = _change(config, act, pattern, listing["keys"], args)
    elif args.finger:
        groups = {"local": {"master.pub": listing["master"]}} if pattern == "*" else {}
        if not (groups := groups | fingerprints_by_group(listing["keys"])):
            raise NoAnswer(f"no key matches {brief(pattern)}", hint="`sentinel key -L` lists them")
    else:
        groups = names_by_group(listing["keys"])
        groups = {GROUPS[args.list]: groups[GROUPS[args.list]]} if args.list else groups
    if command.wants_json:
        print_json(groups)
    elif act:
        done = "deleted" if act == "delete" else f"{act}ed"
        print_lines(
            [f"The key of {name} is {done}." for names in groups.values() for name in names]
        )
    else:
        print_lines([line for group in groups.items() for line in _lines(*group)])
    return 0


def _lines(group: str, members: list[str] | dict[str, str]) -> list[str]:
    entries = map(":  ".join, members.items()) if isinstance(members, dict) else members
    return [f"{_TITLES[group]}:", *entries]


def _change(
    config: MasterConfig, act: KeyAct, pattern: str, keys: list[Data], args: argparse.Namespace
) -> Data:
    also = [state for state in _INCLUDABLE if args.include_all or getattr(args, f"include_{state}")]
    states = {*ACTS_ON[act], *also} - {f"{act}ed"}
    if not (chosen := [key for key in keys if key["state"] in states]):
        hint = "`sentinel key -L` lists them"
        raise NoAnswer(f"no {' or '.join(sorted(states))} key matches {brief(pattern)}", hint=hint)
    if not args.yes:
        _confirm(act, chosen)
    fingerprints = [key["fingerprint"] for key in chosen]
    changed = ask_or_perform(config, "key.change", act=act, fingerprints=fingerprints)
    return changed_names(act, without_progress(changed))


def _confirm(act: KeyAct, keys: list[Data]) -> None:
    for key in keys:
        tell(f"{key['minion']} ({key['state']}): {key['fingerprint']}")
    confirm(f"{act.title()} {len(keys)} key(s)?")
