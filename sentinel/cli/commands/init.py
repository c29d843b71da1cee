"""`init`: puts the shipped content into a configuration folder, or updates it."""

from sentinel.bus.keys import master_fingerprint
from sentinel.cli.command import Command
from sentinel.cli.commands.service.ownership import share_configuration
from sentinel.cli.shipped_content import describe_kept, install
from sentinel.core.config.loader import load_master
from sentinel.model.values import normalise


def init(command: Command) -> int:
    command.flag("--minion", help="write only the minion's settings and its beacons")
    args, folder = command.parse(), command.folder
    changes = install(folder, minion_only=args.minion)
    if not args.minion:
        share_configuration(load_master(folder))
    paths = {
        key: [str(folder / name) for name in names] for key, names in changes._asdict().items()
    }
    lines = [f"wrote {path}" for path in paths["written"]]
    lines += [f"updated {path}" for path in paths["updated"]]
    lines = lines or [f"{folder} is already set up"]
    lines += [describe_kept(folder, *each) for each in changes.kept.items()]
    if finger := None if args.minion else master_fingerprint(load_master(folder).paths.keys):
        lines.append(f"master_finger: {finger}")
    return command.show(normalise({**paths, "master_finger": finger}), lines)
