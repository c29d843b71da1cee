"""`image bake`."""

import re
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from sentinel.cli.command import Command
from sentinel.cli.commands.call import add_roots, masterless
from sentinel.cli.commands.image import pipeline
from sentinel.cli.formats import print_returns
from sentinel.cli.output import print_json, print_lines
from sentinel.core.config.loader import load_minion
from sentinel.model.errors import Invalid, brief
from sentinel.model.names import parse_name
from sentinel.model.values import Data


def bake(command: Command) -> int:
    command.option(
        "root", type=Path, metavar="ROOT", help="a system in a folder; it is not changed"
    )
    command.option("file", type=Path, metavar="FILE", help="the image to write")
    command.option("states", nargs="*", metavar="SLS", help="by default, those of the top file")
    command.option("--oci", metavar="TAG", help="write an OCI image with this tag, not a plain tar")
    command.option("--id", default="image", help="the name that top files and templates see")
    many: Data = {"action": "append", "default": []}
    command.option(
        "--baseline", metavar="SLS", help="the controls to pass; default hardening", **many
    )
    command.flag("--enforce", help="correct what the baseline can, before the check")
    command.option("--waive", metavar="CONTROL", help="let this control fail", **many)
    command.option("--keep", metavar="GLOB", help="let these files hold a key or a secret", **many)
    add_roots(command)
    args, as_json = command.parse(), command.common.out == "json"
    if args.oci is not None and not re.fullmatch(r"[A-Za-z\d]+([-._:/@+][A-Za-z\d]+)*", args.oci):
        raise Invalid(f"{brief(args.oci)} is not a tag", hint="write it like base:1.0")
    config = masterless(load_minion(command.folder), args)._replace(id=parse_name(args.id))
    states = [name for each in args.states for name in each.split(",")]
    paths = (args.root.resolve(), args.file.parent.resolve() / args.file.name)
    checks = (args.baseline or ["hardening"], args.enforce, args.waive, args.keep)
    report: Data = {}

    def show_states(value: Any) -> None:
        report["states"] = value
        if not as_json:
            print_returns({config.id: value}, "highstate")

    # Turn SIGTERM into an exception, so that the working copy is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        recipe = pipeline.Recipe(*paths, states or None, *checks, args.oci)
        report |= pipeline.bake(config, recipe, show_states)
    finally:
        if as_json and report:
            print_json(report)
    if not as_json:
        counts = Counter(report["controls"].values())
        print_lines(
            [
                f"Baseline: {', '.join(f'{n} {status}' for status, n in sorted(counts.items()))}",
                *(f"Stripped {each}" for each in report["stripped"]),
                f"Wrote {report['file']}, {report['size'] >> 20} MiB, {report['digest']}",
            ]
        )
    return 0
