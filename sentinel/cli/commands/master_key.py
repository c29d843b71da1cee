"""`key rotate-master` and `key offline`."""

from pathlib import Path

from sentinel.bus import key_rotation
from sentinel.cli.command import Command
from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.output import tell
from sentinel.core.config.loader import load_master
from sentinel.core.config.settings import MasterConfig
from sentinel.model.keys import MasterAct


def _master(command: Command) -> MasterConfig:
    """Raises if there is none here, before any file is written."""
    config = load_master(command.folder)
    list(ask_or_perform(config, "key.list", pattern="_"))
    return config


def _carry_out(
    command: Command, config: MasterConfig, act: MasterAct, plan: key_rotation.KeyChange
) -> int:
    list(ask_or_perform(config, "key.announce", act=act, fingerprint=plan.fingerprint))
    plan.apply()
    tell("A running master restarts by itself. Back up its keys now.")
    return command.show({"master_finger": plan.fingerprint}, [f"master_finger: {plan.fingerprint}"])


def rotate(command: Command) -> int:
    command.option("--identity", type=Path, metavar="FILE", help="the key, if it is offline")
    command.option("--save", type=Path, metavar="FILE", help="keep the new key only here")
    args, config = command.parse(), _master(command)
    plan = key_rotation.plan_rotation(config.paths.keys, args.identity, args.save)
    return _carry_out(command, config, "rotate", plan)


def offline(command: Command) -> int:
    command.option("file", type=Path, help="a new file, such as on a removable disk")
    args, config = command.parse(), _master(command)
    plan = key_rotation.plan_going_offline(config.paths.keys, args.file)
    return _carry_out(command, config, "offline", plan)
