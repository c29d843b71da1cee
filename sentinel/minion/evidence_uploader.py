"""Uploads collected evidence to the master, resuming wherever the last attempt stopped."""

import logging
import os
import threading
import time
from contextlib import closing

import msgspec

from sentinel.bus.requests import UploadEvidence
from sentinel.core.files import opened
from sentinel.minion.request_channel import RequestChannel
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Invalid, Refused, explain
from sentinel.model.evidence import PIECE_BYTES, evidence_id
from sentinel.model.problems import problem
from sentinel.model.values import normalise, printable

log = logging.getLogger(__name__)

#: The thread polls too, since a command that leaves an archive cannot wake it.
_POLL_INTERVAL = 2.0
_RETRY_SECONDS = 600.0


class EvidenceUploader:
    """The thread that uploads each pending archive, and deletes it a while after that."""

    def __init__(self, services: MinionServices, stopping: threading.Event) -> None:
        self._services = services
        self._pending = services.evidence
        self._stopping = stopping
        self.wake = self._pending.changed.set
        #: A channel of its own, so that a long upload does not delay a job's files or pillar.
        self._requests = RequestChannel(services.config, services.dialler)
        #: Each archive is offered again on a new connection, since the master may have been
        #: restored. These hold the connection and the time of the answer.
        self._confirmed: dict[str, tuple[int, float]] = {}
        self._refused: dict[str, tuple[int, float]] = {}
        self._last_refusal = ""

    def step(self) -> None:
        self._pending.changed.clear()
        hashes = self._pending.hashes()
        for answers in (self._confirmed, self._refused):
            for gone in answers.keys() - hashes:
                del answers[gone]
        with closing(self._requests):
            for sha256 in hashes:
                if (connection := self._services.connection) and not self._stopping.is_set():
                    self._upload_or_expire(sha256, connection)
        if self._services.connection:
            reason = f"evidence cannot be sent to the master: {self._last_refusal}"
            hint = "it is kept on the minion, and offered again every ten minutes"
            problems = [problem("refused", reason, hint=hint)] if self._refused else []
            self._services.report_problems("evidence", problems)
        if not self._stopping.is_set():
            self._pending.changed.wait(_POLL_INTERVAL)

    def _upload_or_expire(self, sha256: str, connection: int) -> None:
        now = time.monotonic()
        confirmed_on, confirmed_at = self._confirmed.get(sha256, (0, now))
        refused_on, refused_at = self._refused.get(sha256, (0, now))
        if confirmed_on == connection:
            if now - confirmed_at > self._services.config.settings.spool_keep:
                self._pending.remove(sha256)
        elif refused_on != connection or now - refused_at > _RETRY_SECONDS:
            try:
                if self._send(sha256):
                    self._pending.note_sent(sha256)
                    self._confirmed[sha256] = (connection, confirmed_at)
                    self._refused.pop(sha256, None)
            except (Invalid, Refused, OSError, msgspec.DecodeError) as error:
                if not refused_on and self._pending.file(sha256).exists():
                    self._report_refusal(sha256, explain(error))
                self._refused[sha256] = (connection, now)
                self._last_refusal = explain(error)

    def _send(self, sha256: str) -> bool:
        label = self._pending.label(sha256)
        with opened(self._pending.file(sha256), os.O_RDONLY) as fd:
            received = self._requests.ask(UploadEvidence(label))
            while received < label.size:
                if self._stopping.is_set():
                    return False
                if not (piece := os.pread(fd, PIECE_BYTES, received)):
                    raise Invalid("the archive is shorter than when it was collected")
                received = self._requests.ask(UploadEvidence(label, received, piece))
        return True

    def _report_refusal(self, sha256: str, reason: str) -> None:
        key, path = evidence_id(self._services.config.id, sha256), str(self._pending.file(sha256))
        log.error("evidence %s stays in %s: %s", key, path, printable(reason))
        data = {"evidence": key, "kept": path, "reason": reason}
        self._services.spool.announce("evidence/refused", normalise(data))
