"""`key rotate-master` and `key offline`, and on a minion `key trust-master` and `key enrol`."""

import time
from pathlib import Path

from sentinel.bus import key_rotation
from sentinel.bus.enrolment import Offer, read_offer
from sentinel.bus.keys import fingerprint
from sentinel.cli.command import Command, duration
from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.output import confirm, tell
from sentinel.core.backoff import Backoff
from sentinel.core.config.loader import load_master, load_minion
from sentinel.core.config.setting_kinds import Fingerprint
from sentinel.core.config.settings import MasterConfig
from sentinel.minion.identity import enrolment_port, trust
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Invalid, NoAnswer, Refused, SentinelError, Transient, explain
from sentinel.model.keys import MasterAct
from sentinel.model.kinds import coerce


def _first_offer(hosts: list[str], port: int) -> tuple[str, Offer]:
    reason = "no master is set"
    for host in hosts:
        try:
            return host, read_offer((host, port))
        except (OSError, SentinelError) as error:
            reason = f"no master answers at {host}, port {port}: {explain(error)}"
    raise NoAnswer(reason, hint="start it, or correct `master` in the minion's settings")


def trust_master(command: Command) -> int:
    command.option(
        "fingerprint", nargs="?", help="from `sentinel key -F` on the master; or be asked"
    )
    args, config = command.parse(), load_minion(command.folder)
    host, offer = _first_offer(config.settings.master, enrolment_port(config))
    seen, own_trust = fingerprint(offer.identity), trust(config)
    if args.fingerprint and coerce(args.fingerprint, Fingerprint) != seen:
        hint = "find out what answers there; nothing was changed"
        raise Refused(f"the fingerprint of {host} is {seen}, not the one given", hint=hint)
    if own_trust.trusted():
        own_trust.check(offer)
    else:
        if not args.fingerprint:
            tell(
                f"{host} has the fingerprint {seen}\nIt will be able to run anything on this host."
            )
            try:
                confirm("Does `sentinel key -F` on the master show the same for master.pub?")
            except Invalid as error:
                raise Invalid(error.message, hint="give the fingerprint as an argument") from None
        own_trust.pin(offer.identity)
    return command.show({"master_finger": seen}, [f"This minion trusts the master {seen}."])


def enrol(command: Command) -> int:
    command.option("--timeout", type=duration, default=60, help="how long to wait (1m)")
    args, services = command.parse(), MinionServices(load_minion(command.folder))
    deadline, backoff = time.monotonic() + args.timeout, Backoff(0.2, 2)
    while True:
        try:
            services.requests.renew()
            break
        except Transient as error:
            if time.monotonic() > deadline:
                hint = "see `sentinel key -L` and `sentinel key invitations` on the master"
                raise NoAnswer(error.message, hint=hint) from None
        time.sleep(backoff.next_delay())
    id = services.config.id
    return command.show({"id": id}, [f"The master has accepted this host as {id}."])


def _require_master(command: Command) -> MasterConfig:
    """Load the master's settings. Raise if no master is set up here, before writing any file."""
    config = load_master(command.folder)
    list(ask_or_perform(config, "key.list", pattern="_"))
    return config


def _apply_plan(
    command: Command, config: MasterConfig, act: MasterAct, plan: key_rotation.KeyChange
) -> int:
    list(ask_or_perform(config, "key.announce", act=act, fingerprint=plan.fingerprint))
    plan.apply()
    tell("A running master restarts by itself. Back up its keys now.")
    return command.show({"master_finger": plan.fingerprint}, [f"master_finger: {plan.fingerprint}"])


def rotate(command: Command) -> int:
    command.option("--identity", type=Path, metavar="FILE", help="the key, if it is offline")
    command.option("--save", type=Path, metavar="FILE", help="keep the new key only here")
    args, config = command.parse(), _require_master(command)
    plan = key_rotation.plan_rotation(config.paths.keys, args.identity, args.save)
    return _apply_plan(command, config, "rotate", plan)


def offline(command: Command) -> int:
    command.option("file", type=Path, help="a new file, such as on a removable disk")
    args, config = command.parse(), _require_master(command)
    plan = key_rotation.plan_going_offline(config.paths.keys, args.file)
    return _apply_plan(command, config, "offline", plan)
