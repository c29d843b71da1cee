"""Follows a file of login records, as utmp(5) lays them out."""

import glob
import os
import struct
from ipaddress import ip_address
from typing import NamedTuple

from sentinel.model.units import format_time
from sentinel.model.values import Data, to_text

_MAX_PER_READ = 2000
# Where 32-bit programs have never shared the file, the session and the time are 64 bits wide.
_WIDE = os.uname().machine in ("aarch64", "s390x", "loongarch64")
_RECORD = struct.Struct(f"=h2xi32s4s32s256shh{'qqq16s24x' if _WIDE else 'iIi16s20x'}")
#: The fields of a `wtmp` or `btmp` event.
FIELDS = "type PID line inittab user hostname exit_status session time addr log_time address"


class Login(NamedTuple):
    seconds: int
    data: Data


def _parse(raw: bytes) -> Login:
    kind, pid, *texts, termination, status, session, seconds, _, address = _RECORD.unpack(raw)
    line, inittab, user, hostname = (to_text(text.partition(b"\0")[0]) for text in texts)
    address = address if any(address[4:]) else address[:4]
    seconds = min(max(seconds, 0), 1 << 32)
    data = {"type": kind, "PID": pid, "line": line, "inittab": inittab, "user": user}
    # Salt's last four names are each one field early, and rules are written for that.
    data |= {"hostname": hostname, "exit_status": termination, "session": status}
    data |= {"time": session, "addr": seconds, "log_time": format_time(seconds)}
    return Login(seconds, data | {"address": str(ip_address(address)) if any(address) else None})


def _read_from_position(path: str, memory: Data) -> list[Login] | None:
    """Read from the position in `memory`. Returns None if that position is in another file."""
    with open(path, "rb") as file:
        info = os.fstat(file.fileno())
        if info.st_ino != memory["inode"] or info.st_size < memory["offset"]:
            return None
        file.seek(memory["offset"])
        raw = file.read(min(info.st_size - memory["offset"], _MAX_PER_READ * _RECORD.size))
    starts = range(0, len(raw) - _RECORD.size + 1, _RECORD.size)
    memory["offset"] += len(starts) * _RECORD.size
    return [_parse(raw[start : start + _RECORD.size]) for start in starts]


def recent_position(path: str) -> Data:
    """A position for `new_logins` that is some records before the end."""
    info = os.stat(path)
    first = max(0, info.st_size // _RECORD.size - _MAX_PER_READ)
    return {"inode": info.st_ino, "offset": first * _RECORD.size}


def new_logins(path: str, memory: Data) -> list[Login]:
    """Return the logins after the position in `memory`, and move it. It starts at the end."""
    info = os.stat(path)
    if "inode" not in memory:
        memory.update(inode=info.st_ino, offset=info.st_size - info.st_size % _RECORD.size)
    if (info.st_ino, info.st_size) == (memory["inode"], memory["offset"]):
        return []
    if (logins := _read_from_position(path, memory)) is not None:
        return logins
    for rotated in glob.glob(f"{path}[.-]*"):
        if logins := _read_from_position(rotated, memory):
            return logins
    memory.update(inode=info.st_ino, offset=0)
    return _read_from_position(path, memory) or []
