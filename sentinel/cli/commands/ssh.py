"""`ssh`: a function, a raw command or enrolment, on the hosts of a roster."""

import argparse
import os
from contextlib import closing

from sentinel.cli.command import Command, add_function
from sentinel.cli.commands.jobs import add_display, add_target, show_returns
from sentinel.cli.formats import choose_format
from sentinel.cli.master_access import ask_or_perform
from sentinel.core.config.loader import load_master
from sentinel.model.errors import Invalid
from sentinel.model.values import Data

_TARGET_TYPES = ("list", "pcre", "grain", "grain_pcre", "label", "nodegroup", "compound")


def _parse(command: Command) -> argparse.Namespace:
    command.option("target", help="a glob of roster ids, unless a flag says otherwise")
    add_function(command, required=False)
    add_target(command, _TARGET_TYPES)
    add_display(command)
    command.flag("-r", "--raw", help="the words are a command for the login shell")
    command.option("--roster-file", metavar="FILE", help="in place of the configured roster")
    command.option("--max-procs", type=int, default=25, metavar="N", help="hosts at a time (25)")
    command.option(
        "--enrol", metavar="MASTER", help="make them minions of the master at this address"
    )
    command.option(
        "--package", metavar="FILE|URL", help="with --enrol: the .deb or .rpm to install"
    )
    command.option("--sha256", metavar="DIGEST", help="of the package; needed with a URL")
    command.option("--id", help="with --enrol: the minion's id, if not the roster's")
    return command.parse()


def _request(args: argparse.Namespace) -> tuple[str, Data]:
    if bool(args.enrol) == bool(args.function):
        raise Invalid("give one of a function, -r COMMAND and --enrol MASTER")
    if args.enrol:
        package = args.package
        package = os.path.abspath(package) if package and "://" not in package else package
        fields = {"master": args.enrol, "package": package, "sha256": args.sha256, "id": args.id}
        return "ssh.enrol", fields
    if args.package or args.sha256 or args.id:
        raise Invalid("--package, --sha256 and --id go with --enrol")
    if args.raw:
        command = " ".join([args.function, *args.words])
        return "ssh.run", {"function": "ssh.raw", "kwargs": {"cmd": command}}
    return "ssh.run", {"function": args.function, "words": args.words}


def ssh(command: Command) -> int:
    args = _parse(command)
    if not 1 <= args.max_procs <= 200:
        raise Invalid("--max-procs takes 1 to 200")
    operation, fields = _request(args)
    replies = ask_or_perform(
        load_master(command.folder),
        operation,
        target=args.target,
        target_type=args.target_type or "glob",
        roster=args.roster_file and os.path.abspath(args.roster_file),
        width=args.max_procs,
        **fields,
    )
    out = choose_format(command.common.out, fields.get("function", ""))
    with closing(replies):
        return show_returns(replies, next(replies)["minions"], args, out)
