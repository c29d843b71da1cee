"""`cloud`, with the flags of salt-cloud."""

from typing import Any

from sentinel.bus.control_socket import ask
from sentinel.cli.command import Command
from sentinel.cli.formats import print_value
from sentinel.cli.output import confirm
from sentinel.core.config.loader import load_master
from sentinel.model.errors import Invalid
from sentinel.model.jobs import EXIT_STATUS, runner_return


def cloud(command: Command) -> int:
    command.option("names", nargs="*", metavar="NAME", default=[], help="of machines")
    add_action = command.parser.add_mutually_exclusive_group(required=True).add_argument
    add_action("-p", "--profile", help="make the named machines from this profile")
    add_action("-m", "--map", help="make what is missing of cloud.maps.d/MAP.map")
    add_action("-Q", "--query", action="store_true", help="list the machines at each provider")
    add_action("-d", "--destroy", action="store_true", help="destroy the named machines")
    command.flag("--dry-run", help="with -p or -m: check, and make none")
    command.flag("-y", "--assume-yes", help="do not ask")
    args = command.parse()
    if bool(args.names) != bool(args.profile or args.destroy):
        raise Invalid("-p and -d take the machines' names, and -m and -Q take none")
    if args.dry_run and not (args.profile or args.map):
        raise Invalid("--dry-run goes with -p or -m")
    call: tuple[str, list[Any]] = ("query", [])
    if args.destroy:
        call = ("destroy", [args.names])
        if not args.assume_yes:
            confirm(f"Destroy {', '.join(args.names)}?")
    elif args.profile:
        call = ("profile", [args.profile, args.names, args.dry_run])
    elif not args.query:
        call = ("map_run", [args.map, args.dry_run])
    paths = load_master(command.folder).paths
    _, reply = ask(paths, "job.run", client="runner", function=f"cloud.{call[0]}", args=call[1])
    print_value(runner_return(reply), command.common.out or "nested")
    return EXIT_STATUS[reply["status"]]
