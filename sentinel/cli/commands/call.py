"""`call`: a function on this host, in this process."""

import argparse
import os

from msgspec.structs import replace

from sentinel.cli.command import Command, add_function
from sentinel.cli.formats import choose_format, print_returns
from sentinel.cli.output import tell
from sentinel.core.config.arguments import parse_arguments
from sentinel.core.config.loader import load_minion
from sentinel.core.config.settings import MinionConfig
from sentinel.core.secrets.masking import known_secrets
from sentinel.minion.context import MinionContext
from sentinel.minion.services import MinionServices, wakeup_path
from sentinel.model.errors import SentinelError
from sentinel.model.jobs import EXIT_STATUS, Result
from sentinel.model.values import normalise
from sentinel.plugin.context import JobInfo
from sentinel.plugin.registry import find_function


def call_function(
    config: MinionConfig, name: str, words: list[str], *, report: bool = False
) -> Result:
    function = find_function("local", name)
    services = MinionServices(config, only_leases=name.startswith("lease."))
    args, kwargs = parse_arguments(function, normalise(words))
    function.bind(args, kwargs)
    # Open the spool first, so that a call that cannot be reported does not run.
    spool = services.spool if report else None
    result = function.execute(MinionContext(services, JobInfo()), args, kwargs)
    if "leases" in vars(services) and function.effect != "reads" and config.has_server_enforcers:
        result = _with_servers_updated(services, result)
    if spool:
        spool.announce("call", {"fun": name, "retcode": result.retcode, "status": result.status})
    if "spool" in vars(services) and (report or function.effect != "reads"):
        from sentinel.core.wakeup import signal_process

        # `lease.reap` is for when the minion is not running.
        if not signal_process(wakeup_path(config)) and name != "lease.reap":
            tell("note: the minion is not running; the master hears of this when it starts")
    return replace(result, value=known_secrets().mask(result.value))


def _with_servers_updated(services: MinionServices, result: Result) -> Result:
    """A daemon does not see a command's changes at once, and there may be none."""
    services.server_blocks.update()
    if not (problems := services.server_blocks.problems) or result.status != "ok":
        return result
    message = f"the firewall is up to date, but {problems[0].reason}"
    return Result.of_error(SentinelError(message, hint=problems[0].hint))


def add_roots(command: Command) -> None:
    command.option("--file-root", metavar="DIR", help="the root of salt://, with no master")
    command.option("--pillar-root", metavar="DIR", help="the root of pillar, with no master")


def masterless(config: MinionConfig, args: argparse.Namespace) -> MinionConfig:
    given = {"file_roots": args.file_root, "pillar_roots": args.pillar_root}
    roots = {name: {"base": [os.path.abspath(root)]} for name, root in given.items() if root}
    return config._replace(settings=replace(config.settings, file_client="local", **roots))


def call(command: Command) -> int:
    add_function(command)
    command.flag("--local", help="use this host's own files and pillar; no master")
    add_roots(command)
    args, config = command.parse(), load_minion(command.folder)
    wants_local = args.local or args.file_root or args.pillar_root
    if local := bool(wants_local or config.settings.file_client == "local"):
        config = masterless(config, args)
    result = call_function(config, args.function, args.words, report=not local)
    print_returns({"local": result.value}, choose_format(command.common.out, args.function))
    return EXIT_STATUS[result.status]
