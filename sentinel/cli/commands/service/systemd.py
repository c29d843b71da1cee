"""The installed units, and the account that the master's unit runs as."""

import pwd
import subprocess
from functools import partial
from pathlib import Path

from sentinel.core.config.startup_checks import MASTER_HOME, MASTER_USER, master_user
from sentinel.model.errors import Invalid, SentinelError

MASTER_UNIT, MINION_UNIT = "sentinel-master.service", "sentinel-minion.service"
#: An upgrade writes it if the master still needs root.
ROOT_DROP_IN = Path(f"/etc/systemd/system/{MASTER_UNIT}.d/run-as-root.conf")
_ACCOUNT = f'u {MASTER_USER} - "Sentinel master" {MASTER_HOME}'


def run(*argv: str) -> str:
    done = subprocess.run(argv, check=False, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise SentinelError(f"`{' '.join(argv)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def require_units() -> None:
    if not Path("/run/systemd/system").is_dir():
        hint = "run `sentinel init`, and start `sentinel master` in your own way"
        raise Invalid("systemd does not run this host", hint=hint)
    if _property(MASTER_UNIT, "LoadState") != "loaded":
        raise Invalid(f"there is no {MASTER_UNIT}", hint="install Sentinel's package")


def _property(unit: str, name: str) -> str:
    return run("systemctl", "show", "--value", f"--property={name}", unit)


def master_account() -> pwd.struct_passwd:
    """Create the account if need be. Only a master's host has it."""
    if not master_user():
        from sentinel.cli.commands.service.new_account import create_account

        create_account(partial(run, "systemd-sysusers", "--inline", _ACCOUNT))
    if not (account := master_user()):
        hint = f"rename it; or, if it is meant for the master, make {MASTER_HOME} its home"
        raise Invalid(f"the account {MASTER_USER} exists, and is not Sentinel's", hint=hint)
    return account


def user_of_master_unit() -> pwd.struct_passwd | None:
    """None if the operator has chosen a user, and so sees to its files."""
    name = _property(MASTER_UNIT, "User") or "root"
    return master_account() if name == MASTER_USER else pwd.getpwuid(0) if name == "root" else None


def start(unit: str, *, restart: bool) -> None:
    """Enable and start a unit. It returns once the daemon is ready."""
    run("systemctl", "--quiet", "enable", unit)
    try:
        run("systemctl", "restart" if restart else "start", unit)
    except SentinelError:
        raise SentinelError(f"{unit} did not start", hint=f"see `journalctl -u {unit}`") from None
