"""`evidence`: what `forensics.collect` has sent to the master."""

import os
import re
import tempfile
from pathlib import Path
from typing import IO

from sentinel.cli.command import Command
from sentinel.cli.master_access import ask_or_perform
from sentinel.cli.output import table
from sentinel.core.config.loader import load_master
from sentinel.host.evidence import archive
from sentinel.model.errors import Invalid, SentinelError, brief
from sentinel.model.evidence import ID_PATTERN
from sentinel.model.names import parse_name
from sentinel.model.values import Data, normalise


def _parse_id(text: str) -> str:
    if not re.match(ID_PATTERN, text):
        raise Invalid(
            f"{brief(text)} is not the id of evidence", hint="`sentinel evidence list` shows them"
        )
    return text


def _download(command: Command, key: str, file: IO[bytes]) -> Data:
    replies = ask_or_perform(load_master(command.folder), "evidence.get", id=key)
    record: Data = next(replies)
    file.writelines(replies)
    return record


def _verify(file: IO[bytes], expected: str | None) -> Data:
    verdict = archive.verify(file)
    if expected and verdict.sha256 != expected:
        verdict.problems.insert(0, f"its SHA-256 should be {expected}")
    return {**verdict._asdict(), "ok": not verdict.problems}


def list_evidence(command: Command) -> int:
    command.option("minion", nargs="?", help="only this minion's")
    minion = (given := command.parse().minion) and parse_name(given)
    records = command.ask("evidence.list", minion=minion)
    lines = table(map(_row, records), "id minion collected size state rule")
    empty = "There is no evidence. `sentinel exec MINION forensics.collect` gathers some."
    return command.show(records, lines, empty)


def _row(record: Data) -> Data:
    state = "stored" if record["stored"] else f"{record['received']:,} arrived"
    size, collected = f"{record['size']:,}", record["collected"][:19] + "Z"
    return {**record, "state": state, "size": size, "collected": collected}


def get(command: Command) -> int:
    command.option("id", metavar="ID", help="from `evidence list`")
    command.option("file", metavar="FILE", nargs="?", help="a new file, or a folder for ID.zip")
    args = command.parse()
    key, path = _parse_id(args.id), Path(args.file or ".")
    path = path / f"{key}.zip" if path.is_dir() else path
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise Invalid(f"{path} is there already", hint="give another name") from None
    with open(fd, "r+b") as file:
        try:
            record = _download(command, key, file)
            file.flush()
        except BaseException:
            path.unlink()
            raise
        problems = _verify(file, record["sha256"])["problems"]
    if problems:
        raise SentinelError(
            f"{path} is saved, but is not sound", hint=f"`sentinel evidence verify {key}` says why"
        )
    return command.show({**record, "file": normalise(str(path))}, [normalise(str(path))])


def verify(command: Command) -> int:
    command.option("which", metavar="ID|FILE", help="the master's copy, or a saved one")
    command.option("--sha256", metavar="HASH", type=str.lower, help="what it must have")
    args = command.parse()
    if re.match(ID_PATTERN, args.which):
        with tempfile.TemporaryFile() as copy:
            record = _download(command, args.which, copy)
            report = {"id": args.which, **_verify(copy, args.sha256 or record["sha256"])}
    elif os.path.isfile(args.which):
        with open(args.which, "rb") as file:
            report = {"file": normalise(args.which), **_verify(file, args.sha256)}
    else:
        hint = "`sentinel evidence list` shows the ids"
        raise Invalid(f"{brief(args.which)} is neither a file nor the id of evidence", hint=hint)
    sound = f"OK: {report['files']} files match the manifest; SHA-256 {report['sha256']}"
    command.show(report, [f"FAILED: {problem}" for problem in report["problems"]] or [sound])
    return 0 if report["ok"] else 1
