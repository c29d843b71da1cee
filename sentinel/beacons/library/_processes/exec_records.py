"""Which file each exec ran, as the kernel noted it at the time (perf_event_open(2)).

A process event names no file, and /proc has forgotten a short-lived process by the time it is
asked. Without these records, `sudo -V` could not be told from a setuid back door.
"""

import contextlib
import ctypes
import errno
import mmap
import os
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

from sentinel.beacons.library._processes.facts import Image

_SYSCALLS = {
    "x86_64": 298,
    "aarch64": 241,
    "riscv64": 241,
    "loongarch64": 241,
    "ppc64le": 319,
    "s390x": 331,
}
_SOFTWARE, _DUMMY, _CLOSE_ON_EXEC = 1, 9, 8
_SAMPLE_TIME = 1 << 2
#: The bits of perf_event_attr: mmap, comm, watermark, sample_id_all, mmap2, comm_exec, use_clockid.
_FLAG_BITS = (8, 9, 14, 18, 23, 24, 25)
_ATTRIBUTES = struct.Struct("=IIQ8xQ8xQI40xi")
_COMM, _MMAP2, _COMM_OF_EXEC = 3, 10, 1 << 13
_HEADER, _WORD, _INODE_AT, _PATH_AT = struct.Struct("=IHHI"), struct.Struct("=Q"), 48, 72
_HEAD_AT, _TAIL_AT = 1024, 1032
#: An exec takes under 1 KiB. The total is shared out between the processors.
_TOTAL_BYTES, _MIN_RING_BYTES = 2 << 20, 64 << 10
_LARGEST_RECORD = 4096 + 128


@dataclass(slots=True)
class Exec:
    began: int
    image: Image | None = None


class _Ring:
    """The ring buffer with one processor's records."""

    def __init__(self, cpu: int, size: int) -> None:
        self.fd, self._size, self._newest = _open_event(cpu, size // 4), size, 0
        try:
            self._memory = mmap.mmap(self.fd, mmap.PAGESIZE + size)
        except OSError:
            os.close(self.fd)
            raise

    def take(self, horizon: int, into: list[tuple[int, bytes]]) -> int:
        """Move out the records up to `horizon`. Returns the time up to which none is lost."""
        head, tail = struct.unpack_from("=QQ", self._memory, _HEAD_AT)
        was_full = head - tail > self._size - _LARGEST_RECORD
        while tail < head:
            kind, misc, length, _ = _HEADER.unpack(self._bytes(tail, _HEADER.size))
            record = self._bytes(tail, length)
            (when,) = _WORD.unpack_from(record, length - _WORD.size)
            if when > horizon:
                break
            if kind == _MMAP2 or (kind == _COMM and misc & _COMM_OF_EXEC):
                into.append((when, record))
            tail, self._newest = tail + length, when
        # Not pack_into, which zeroes the word first: the kernel may read it at any moment.
        self._memory[_TAIL_AT : _TAIL_AT + _WORD.size] = _WORD.pack(tail)
        return self._newest if was_full else horizon

    def _bytes(self, position: int, count: int) -> bytes:
        start = mmap.PAGESIZE + position % self._size
        piece = self._memory[start : start + count]
        return piece + self._memory[mmap.PAGESIZE : mmap.PAGESIZE + count - len(piece)]

    def close(self) -> None:
        self._memory.close()
        os.close(self.fd)


def _open_event(cpu: int, wake_at_bytes: int) -> int:
    if not (number := _SYSCALLS.get(os.uname().machine)) or struct.calcsize("P") != 8:
        raise OSError(errno.ENOSYS, "this processor is not supported")
    # A big-endian compiler fills a bit field from the top.
    big_endian = struct.pack("=H", 1)[0] == 0
    flags = sum(1 << (63 - bit if big_endian else bit) for bit in _FLAG_BITS)
    attributes = _ATTRIBUTES.pack(
        _SOFTWARE,
        _ATTRIBUTES.size,
        _DUMMY,
        _SAMPLE_TIME,
        flags,
        wake_at_bytes,
        time.CLOCK_MONOTONIC,
    )
    buffer = ctypes.create_string_buffer(attributes, len(attributes))
    arguments = map(ctypes.c_long, (-1, cpu, -1, _CLOSE_ON_EXEC))
    fd: int = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(number), buffer, *arguments)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def _online_cpus() -> Iterator[int]:
    with open("/proc/stat") as file:
        names = [line.split(maxsplit=1)[0] for line in file if line.startswith("cpu")]
    return (int(name[3:]) for name in names[1:])


class ExecRecords:
    """Collects the perf records of all processors, and gives each exec's file by pid."""

    def __init__(self) -> None:
        self._rings: list[_Ring] = []
        self._execs: dict[int, list[Exec]] = {}
        #: The execs whose file is not mapped yet.
        self._unmapped: dict[int, Exec] = {}
        cpus = list(_online_cpus())
        size = max(_MIN_RING_BYTES, 1 << ((_TOTAL_BYTES // len(cpus)).bit_length() - 1))
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.close)
            for cpu in cpus:
                self._rings.append(_Ring(cpu, size))
            cleanup.pop_all()
        self.descriptors = [ring.fd for ring in self._rings]

    def collect(self) -> None:
        # A process may change processor midway, so the rings are cut at one instant and merged.
        horizon, records = time.monotonic_ns(), list[tuple[int, bytes]]()
        complete_until = min([ring.take(horizon, records) for ring in self._rings])
        for when, record in sorted(records):
            if when <= complete_until:
                self._apply_record(when, record)
        if complete_until < horizon:
            # After a gap, a library could be taken for the program.
            self._unmapped.clear()

    def _apply_record(self, when: int, record: bytes) -> None:
        kind, _, _, pid = _HEADER.unpack_from(record)
        if kind == _COMM:
            self._unmapped[pid] = Exec(when)
            self._execs.setdefault(pid, []).append(self._unmapped[pid])
        elif pid in self._unmapped:
            # The kernel maps the program before its interpreter, but after an executable stack.
            path = record[_PATH_AT:].partition(b"\0")[0]
            if not path.startswith((b"[", b"//anon")):
                (inode,) = _WORD.unpack_from(record, _INODE_AT)
                self._unmapped.pop(pid).image = Image.named(os.fsdecode(path), inode)

    def begun(self, pid: int, by: int) -> bool:
        """Whether the process began an exec by that time, which has not been taken yet."""
        return pid in self._execs and self._execs[pid][0].began <= by

    def take(self, pid: int, by: int) -> Exec | None:
        """Return the last exec that began by that time, and forget it and all earlier ones."""
        found = None
        while self.begun(pid, by):
            found = self._execs[pid].pop(0)
            if not self._execs[pid]:
                del self._execs[pid]
                self._unmapped.pop(pid, None)
        return found

    def forget_before(self, when: int) -> None:
        for pid in list(self._execs):
            self.take(pid, when)

    def close(self) -> None:
        for ring in self._rings:
            ring.close()
