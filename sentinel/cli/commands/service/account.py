"""`service prepare` and `service upgrade`, which systemd and the package run."""

from pathlib import Path

from sentinel.cli.command import Command
from sentinel.cli.commands.service import ownership, systemd
from sentinel.cli.commands.service.root_needs import root_needs
from sentinel.cli.shipped_content import update_at_start
from sentinel.core.config.loader import SYSTEM_DIR, load_master, paths_of
from sentinel.core.config.settings import MasterConfig, MasterSettings
from sentinel.core.config.startup_checks import MASTER_USER
from sentinel.core.files import is_locked
from sentinel.model.errors import Invalid, SentinelError, explain
from sentinel.model.values import printable

#: With this capability root reads other users' files, as the master did before it had an account.
_AS_ROOT = """\
# Written by an upgrade, because the master may need root:
{reasons}
# Once that is settled, delete this file, run `systemctl daemon-reload`, and restart the master.
[Service]
User=root
Group=root
CapabilityBoundingSet=CAP_DAC_READ_SEARCH
ReadWritePaths=/etc/sentinel
"""


def prepare(command: Command) -> int:
    command.parse()
    try:
        config = load_master(command.folder)
    except Invalid:
        # The master says what is wrong, in its own unit's log, once it can read the file.
        config = MasterConfig(MasterSettings(), paths_of(command.folder, "master", ""), [])
    # The master's own user cannot write to the configuration.
    update_at_start(command.folder)
    # A master that was started by hand has the folders in use. The unit's own then says so.
    if not is_locked(config.paths.state) and (user := systemd.user_of_master_unit()):
        ownership.hand_over(config, user)
    return 0


def upgrade(command: Command) -> int:
    """Keep a master that has run as root on root, if its own user could lack something."""
    command.parse()
    keys = SYSTEM_DIR / "pki/master"
    try:
        keys = (config := load_master(SYSTEM_DIR)).paths.keys
        reasons = list(root_needs(config)) if _has_run_as_root(keys) else []
    except (SentinelError, OSError) as error:
        reasons = [f"its settings cannot be checked: {explain(error).splitlines()[0]}"]
    if not _has_run_as_root(keys) or systemd.ROOT_DROP_IN.exists():
        return command.show({"reasons": []}, [])
    try:
        systemd.master_account()
    except SentinelError as error:
        reasons.append(error.message)
    if not reasons:
        return command.show(
            {"reasons": []}, [f"From its next start, the master runs as {MASTER_USER}."]
        )
    systemd.ROOT_DROP_IN.parent.mkdir(parents=True, exist_ok=True)
    listing = "\n".join(f"#   {printable(each)}" for each in reasons)
    systemd.ROOT_DROP_IN.write_text(_AS_ROOT.format(reasons=listing))
    lines = ["The master goes on running as root:", *(f"  {printable(each)}" for each in reasons)]
    return command.show({"reasons": reasons}, [*lines, f"See {systemd.ROOT_DROP_IN}."])


def _has_run_as_root(keys: Path) -> bool:
    return keys.is_dir() and keys.stat().st_uid == 0
