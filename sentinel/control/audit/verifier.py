"""Verifies an audit trail's lines against each other and against checkpoints. It reads no store."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from sentinel.bus.keys import fingerprint
from sentinel.control.audit.chain import GENESIS, Entry, hash_of
from sentinel.control.audit.exports import Line, checkpoint_line, entry_line, key_history_line
from sentinel.control.audit.signed_checkpoints import Checkpoint

MAX_FAULTS = 100

_decode_line = msgspec.json.Decoder(Line).decode
_decode_entry = msgspec.json.Decoder(Entry).decode


class Fault(NamedTuple):
    #: The first entry that cannot be trusted.
    entry: int
    line: int | None
    reason: str


class Verifier:
    """Call `check` with the lines, and then read `faults`."""

    def __init__(self, finger: str, checkpoints: Iterable[Checkpoint], *, is_export: bool) -> None:
        """An export need not reach the checkpoints that were signed after it."""
        self._finger = finger
        #: A retired key is valid for what it signed earlier, but cannot sign the end of an export.
        self._signers = self._end_signers = {finger}
        self._checkpoints = checkpoints
        self._is_export = is_export
        self.faults: list[Fault] = []
        self.entries = self.matched = 0
        #: The numbers of the first entry, the last, and the last that a checkpoint covers.
        self.first, self.last, self.covered = 1, 0, 0
        self.end: Checkpoint | None = None
        self._hash = GENESIS
        self._line: int | None = None
        self._pending: defaultdict[int, list[Checkpoint]] = defaultdict(list)
        self._unmatched: list[Checkpoint] = []
        self._unmatched_from = 0

    def _read_key_history(self, text: bytes) -> bool:
        """Read the master's key history. Return False if the line is something else."""
        try:
            history = _decode_line(text).pedigree
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return False
        if not history or text.strip() != key_history_line(history).encode():
            return False
        if self._finger in map(fingerprint, history.identities()):
            self._signers = set(map(fingerprint, history.signers_ever()))
            self._end_signers = set(map(fingerprint, history.signers_now()))
        return True

    def _read_checkpoints(self) -> None:
        for seal in dict.fromkeys(self._checkpoints):
            if self._is_genuine(seal) and seal.purpose == "checkpoint":
                self._pending[seal.seq].append(seal)

    def _add_fault(self, entry: int, reason: str) -> None:
        if len(self.faults) < MAX_FAULTS:
            self.faults.append(Fault(entry, self._line, reason))

    def _is_genuine(self, seal: Checkpoint) -> bool:
        signers = self._end_signers if seal.purpose == "end" else self._signers
        if not (genuine := seal.is_by(signers)):
            what = f"the {seal.purpose} seal at entry {seal.seq}"
            self._add_fault(seal.seq, f"{what} was edited, or is not signed by this master")
        return genuine

    def check(self, lines: Iterable[bytes]) -> None:
        nonblank = ((number, text) for number, text in enumerate(lines, 1) if text.strip())
        first = itertools.islice(nonblank, 1)
        head = [line for line in first if not self._read_key_history(line[1])]
        self._read_checkpoints()
        for number, text in itertools.chain(head, nonblank):
            self._line = number if self._is_export else None
            self._check_line(text)
        self._line = None
        self._finish()

    def _check_line(self, text: bytes) -> None:
        try:
            line = _decode_line(text)
            record = line.seal or _decode_entry(line.entry)
            body = bytes(line.entry).decode()
            # The line may hold nothing outside what is hashed or signed, such as a repeated key.
            exact = checkpoint_line(line.seal) if line.seal else entry_line(line.hash, body)
            is_readable = text.strip() == exact.encode()
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            is_readable = False
        if not is_readable:
            self.last, self._hash = self.last + 1, ""
            reason = f"entry {self.last} is unreadable: it was edited or cut short"
            self._add_fault(self.last, reason)
            return
        if self.end:
            self._add_fault(self.last + 1, "this was added after the end")
        elif isinstance(record, Entry):
            self._check_entry(record.seq, bytes(line.entry), line.hash)
        elif record.purpose == "start" and not self.last:
            self._check_start(record)
        elif record.purpose != "end":
            self._add_fault(self.last + 1, f"a {record.purpose} seal does not belong here")
        else:
            self.end = record
            if self._is_genuine(record) and (record.seq, record.hash) != (self.last, self._hash):
                reason = f"it was sealed at entry {record.seq}, and is cut short or rewritten"
                self._add_fault(min(self.last + 1, record.seq), reason)

    def _check_start(self, start: Checkpoint) -> None:
        self._is_genuine(start)
        self.first, self.last, self._hash = start.seq + 1, start.seq, start.hash
        removed = [seal for seq in self._pending if seq <= start.seq for seal in self._pending[seq]]
        for seal in removed:
            self._pending.pop(seal.seq, None)
            # Retention may have been misled by a chain that was rewritten with old dates.
            if seal.entered > start.entered or (seal.seq == start.seq and seal.hash != start.hash):
                reason = f"entry {seal.seq} was rewritten, and then removed as old"
                self._add_fault(seal.seq, reason)

    def _check_entry(self, seq: int, body: bytes, digest: str) -> None:
        expected = self.last + 1
        if seq != expected:
            reason = f"entry {seq} stands where {expected} should: some were removed or moved"
            self._add_fault(expected, reason)
        elif self._hash and digest != hash_of(self._hash, body):
            self._add_fault(seq, f"entry {seq} does not fit its hash: it was edited")
        self.last, self._hash, self.entries = seq, digest, self.entries + 1
        for seal in self._pending.pop(seq, ()):
            if seal.hash == digest:
                self.matched, self.covered = self.matched + 1, seq
            else:
                self._unmatched_from = self._unmatched_from or self.covered + 1
                self._unmatched.append(seal)

    def _finish(self) -> None:
        if self._unmatched:
            first = max(self._unmatched_from, self.first)
            self._add_fault(
                first,
                f"the chain was rewritten between entries {first} and {self._unmatched[0].seq}: "
                f"it differs from {_describe_checkpoints(self._unmatched)}",
            )
        exported_at = self.end.signed if self.end and self._is_export else None
        beyond = [
            seal
            for seq in sorted(self._pending)
            for seal in self._pending[seq]
            if seq > self.last and not (exported_at and seal.signed > exported_at)
        ]
        if beyond:
            self._add_fault(
                self.last + 1,
                f"the trail is cut short after entry {self.last}: "
                f"it reaches {beyond[-1].seq} in {_describe_checkpoints(beyond)}",
            )
        if not self.end:
            self._add_fault(self.last + 1, f"it is cut short after entry {self.last}: no end seal")


def _describe_checkpoints(checkpoints: list[Checkpoint]) -> str:
    times = sorted(seal.signed for seal in checkpoints)
    if len(times) == 1:
        return f"the checkpoint signed at {times[0]}"
    return f"{len(times)} checkpoints signed from {times[0]} to {times[-1]}"
