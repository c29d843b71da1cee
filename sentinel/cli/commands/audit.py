"""`audit list`, `audit export` and `audit verify`."""

import argparse
import re
import sys
from collections.abc import Iterator
from typing import Any

from sentinel.cli.command import Command, duration
from sentinel.cli.files import json_lines, open_input
from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.output import table
from sentinel.control.audit import signed_checkpoints
from sentinel.control.audit.signed_checkpoints import Checkpoint
from sentinel.control.audit.verifier import Verifier
from sentinel.core.config.loader import load_master
from sentinel.model.errors import Invalid, NoAnswer, Place, brief
from sentinel.model.values import Data

#: The fields that are shown in an entry's one line.
_FIELDS = ("fun", "minions", "status", "id", "approval", "name", "playbook", "operation", "reason")


def _ask(command: Command, operation: str, **arguments: Any) -> Iterator[Any]:
    return ask_or_perform(load_master(command.folder), operation, **arguments)


def list_entries(command: Command) -> int:
    command.option("kind", nargs="?", default="*", help="a glob, such as 'approval.*'")
    command.option("--user", help="only what this user or rule:NAME did")
    command.option("--rule", help="only what concerns this rule")
    command.option("--job", metavar="JID", help="only what concerns this job")
    command.option("--since", type=duration, metavar="DURATION", help="such as 7d")
    command.option("--limit", type=int, default=100, metavar="N", help="the last N (100)")
    args = command.parse()
    if not 0 < args.limit < 1 << 31:
        raise Invalid("--limit takes a number above zero", hint="`audit export` gives everything")
    entries = list(_ask(command, "audit.list", **vars(args)))[::-1]
    columns = "seq time kind user rule version what"
    return command.show(
        entries,
        table([_row(entry) for entry in entries], columns),
        "The audit trail has no such entry.",
    )


def _row(entry: Data) -> Data:
    values = (entry["data"].get(name) for name in _FIELDS)
    words = (",".join(each) if isinstance(each, list) else str(each) for each in values if each)
    return {**entry, "time": entry["time"][:19] + "Z", "what": " ".join(words)[:120]}


def _stored_lines(command: Command) -> Iterator[bytes]:
    return (line.encode() for page in _ask(command, "audit.export") for line in page)


def export(command: Command) -> int:
    command.parse()
    sys.stdout.buffer.writelines(line + b"\n" for line in _stored_lines(command))
    return 0


def _parse_finger(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){31}", finger := text.strip().lower()):
        raise argparse.ArgumentTypeError(f"{brief(text)} is not what `sentinel key -F` prints")
    return finger


def _checkpoint_in(event: Any) -> Checkpoint | None:
    if not isinstance(event, dict) or "tag" not in event:
        raise Invalid("this is not an event", hint="give lines with `tag` and `data`")
    is_checkpoint = event["tag"] == signed_checkpoints.CHECKPOINT_TAG
    return signed_checkpoints.parse(event.get("data")) if is_checkpoint else None


def _checkpoints(command: Command, name: str | None) -> list[Checkpoint]:
    if not name:
        pages = _ask(command, "audit.checkpoints")
        return [signed_checkpoints.parse(each) for page in pages for each in page]
    errors: list[Invalid] = []
    with open_input(name) as file:
        batches = json_lines(file, name, _checkpoint_in, errors)
        checkpoints = [seal for batch in batches for seal in batch if seal]
    if errors:
        raise Invalid("has lines that cannot be read, so nothing was checked", at=Place(name))
    return checkpoints


def verify(command: Command) -> int:
    command.option("file", nargs="?", help="an export; by default, the master's store")
    command.option(
        "--checkpoints", metavar="FILE", help="event JSON lines; by default, the master's log"
    )
    command.option("--finger", type=_parse_finger, help="the master's; by default, this master's")
    args = command.parse()
    if args.file == args.checkpoints == "-":
        raise Invalid("only one of the two files can be standard input")
    finger = args.finger or list(_ask(command, "key.list"))[-1]["master"]
    # Read the checkpoints first: one that is signed meanwhile would be beyond the entries read.
    checkpoints = _checkpoints(command, args.checkpoints)
    verifier = Verifier(finger, checkpoints, is_export=bool(args.file))
    if args.file:
        with open_input(args.file) as file:
            verifier.check(file)
    else:
        verifier.check(_stored_lines(command))
    # An export's end signature shows that the file is whole, not that the store was.
    status = 1 if verifier.faults else 0 if verifier.matched else NoAnswer.status
    command.show(_summary(verifier, status), list(_report_lines(verifier, args.file)))
    return status


def _summary(verifier: Verifier, status: int) -> Data:
    return {
        "ok": not status,
        "entries": verifier.entries,
        "first": verifier.first,
        "last": verifier.last,
        "checkpoints": verifier.matched,
        "covered": verifier.covered,
        "faults": [fault._asdict() for fault in verifier.faults],
    }


def _report_lines(verifier: Verifier, file: str | None) -> Iterator[str]:
    for fault in verifier.faults:
        yield f"{Place(file, fault.line or 0) if file else 'the store'}: {fault.reason}"
    if verifier.faults:
        return
    if not verifier.matched:
        yield f"{verifier.entries} entries form a chain, but no checkpoint vouches for any of them."
        return
    yield (
        f"Entries {verifier.first} to {verifier.covered} are intact, "
        f"by {verifier.matched} checkpoint(s)."
    )
    if newer := verifier.last - verifier.covered:
        yield f"{newer} later entries continue the chain; no checkpoint covers them yet."
    if file and verifier.end:
        yield f"The export was made at {verifier.end.signed}."
