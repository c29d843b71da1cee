"""`key rotate-master` and `key offline`."""

from pathlib import Path

from sentinel.bus import key_rotation
from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.options import Invocation
from sentinel.cli.output import print_json, print_lines, tell
from sentinel.core.config.loader import load_master
from sentinel.core.config.settings import MasterConfig
from sentinel.model.keys import MasterAct


def _master(invocation: Invocation) -> MasterConfig:
    """Raises if there is none here, before any file is written."""
    config = load_master(invocation.folder)
    list(ask_or_perform(config, "key.list", pattern="_"))
    return config


def _carry_out(
    invocation: Invocation, config: MasterConfig, act: MasterAct, plan: key_rotation.KeyChange
) -> int:
    list(ask_or_perform(config, "key.announce", act=act, fingerprint=plan.fingerprint))
    plan.apply()
    tell("A running master restarts by itself. Back up its keys now.")
    if invocation.wants_json:
        print_json({"master_finger": plan.fingerprint})
    else:
        print_lines([f"master_finger: {plan.fingerprint}"])
    return 0


def rotate(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("--identity", type=Path, metavar="FILE", help="the key, if it is offline")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the new key only here")
    args, config = invocation.parse(parser), _master(invocation)
    plan = key_rotation.plan_rotation(config.paths.keys, args.identity, args.save)
    return _carry_out(invocation, config, "rotate", plan)


def offline(invocation: Invocation) -> int:
    parser = invocation.parser()
    parser.add_argument("file", type=Path, help="a new file, such as on a removable disk")
    args, config = invocation.parse(parser), _master(invocation)
    plan = key_rotation.plan_going_offline(config.paths.keys, args.file)
    return _carry_out(invocation, config, "offline", plan)
