"""Sends collected logs to one forwarder."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from sentinel.control import evidence_store
from sentinel.control.eventlog import log
from sentinel.core.targeting import glob_matcher
from sentinel.host.evidence.archive import open_zip
from sentinel.master.delivery.destinations import destinations
from sentinel.master.forwarders.encoder import DIRECT_PREFIX
from sentinel.master.runners._context import RunnerContext
from sentinel.model.errors import Invalid
from sentinel.model.events import Cause
from sentinel.model.kinds import Kind, Pattern
from sentinel.model.names import derive_id
from sentinel.model.values import Data, to_text
from sentinel.plugin.functions import function

MAX_LINES = 200_000
_MAX_LINE_BYTES = 64 << 10
_AT_ONCE = 1000
_LOGS = ["files/var/log/*", "journal.log"]


def _from_evidence(ctx: RunnerContext, key: str, files: list[str]) -> Iterator[Data]:
    record = evidence_store.find(ctx.db, key)
    if not record["stored"]:
        hint = "give forensics.collect a `wait`, or this step a `retry`"
        raise Invalid(f"evidence {key} has not arrived in full", hint=hint)
    with tempfile.TemporaryFile(dir=ctx.config.paths.state) as copy:
        copy.writelines(evidence_store.pieces(ctx.db, key, record["size"]))
        with open_zip(copy) as archive:
            matchers = list(map(glob_matcher, files))
            for name in (n for n in archive.namelist() if any(fits(n) for fits in matchers)):
                with archive.open(name) as member:
                    while line := member.readline(_MAX_LINE_BYTES):
                        where = {"minion": record["minion"], "evidence": key, "file": name}
                        yield {**where, "line": to_text(line.rstrip(b"\r\n"))}


@function("changes", idempotent=True, example="forwarder.send siem evidence=ID")
def send(
    ctx: RunnerContext,
    name: Annotated[str, Kind("forwarder", use="fixed")],
    text: str | None = None,
    evidence: str | None = None,
    files: list[Pattern] | None = None,
) -> Data:
    """Send each line as an event: those of `text`, or of the `files` in an archive of evidence."""
    destinations(ctx.config).chosen(name)
    if (text is None) == (evidence is None):
        raise Invalid("give `text` or `evidence`")
    given = ({"line": line} for line in (text or "").split("\n"))
    lines = (
        each
        for each in (_from_evidence(ctx, evidence, files or _LOGS) if evidence else given)
        if each["line"]
    )
    # Deeper than `reactor_max_depth`, so that no rule fires on these lines.
    cause = Cause(
        ctx.job.cause.event, ctx.job.cause.rule, ctx.config.settings.reactor_max_depth + 1
    )
    count, tag = 0, f"{DIRECT_PREFIX}{name}/line"
    while page := list(islice(lines, min(_AT_ONCE, MAX_LINES - count))):
        with ctx.db.transaction() as tx:
            for count, data in enumerate(page, count + 1):  # noqa: B020
                id = derive_id(ctx.job.jid, str(count))
                log.emit(tx, tag, {**data, "jid": ctx.job.jid}, cause, id=id)
    return {"lines": count, "cut": next(lines, None) is not None}
