"""The capabilities that a program's file gives to whoever runs it."""

import os
import struct

from sentinel.beacons.library._processes.facts import Image, Process

#: In the order of their bits, from capabilities(7).
NAMES = (
    *("chown", "dac_override", "dac_read_search", "fowner", "fsetid", "kill", "setgid", "setuid"),
    *("setpcap", "linux_immutable", "net_bind_service", "net_broadcast", "net_admin", "net_raw"),
    *("ipc_lock", "ipc_owner", "sys_module", "sys_rawio", "sys_chroot", "sys_ptrace", "sys_pacct"),
    *("sys_admin", "sys_boot", "sys_nice", "sys_resource", "sys_time", "sys_tty_config", "mknod"),
    *("lease", "audit_write", "audit_control", "setfcap", "mac_override", "mac_admin", "syslog"),
    *("wake_alarm", "block_suspend", "audit_read", "perfmon", "bpf", "checkpoint_restore"),
)
#: The longer, third revision holds only inside a user namespace.
_SECOND_REVISION = struct.Struct("<4xI4xI4x")


def of_file(process: Process, image: Image) -> int:
    """The file's capability mask. Its path is tried under each root the process may have."""
    roots = [f"/proc/{process.parent.pid}/root"] if process.parent else []
    for path in (f"/proc/{process.pid}/exe", *(root + image.path for root in (*roots, ""))):
        try:
            if os.stat(path).st_ino != image.inode:
                continue
        except OSError:
            continue
        try:
            low, high = _SECOND_REVISION.unpack(os.getxattr(path, "security.capability"))
            return 0 if os.statvfs(path).f_flag & os.ST_NOSUID else int(high << 32 | low)
        except FileNotFoundError:
            continue
        except (OSError, struct.error):
            return 0
    return 0


def names(mask: int) -> list[str]:
    return [name for bit, name in enumerate(NAMES) if mask >> bit & 1]
