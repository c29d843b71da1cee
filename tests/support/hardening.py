"""A machine on which the shipped baseline may be enforced."""

import shutil

from support.project import PROJECT

BASELINE = PROJECT / "states/hardening"
#: These settings belong to the real kernel, so plain files are mounted over them.
COVERED = {
    "kernel/randomize_va_space": 2,
    "kernel/kptr_restrict": 2,
    "kernel/dmesg_restrict": 0,
    "fs/suid_dumpable": 0,
    "fs/protected_symlinks": 1,
    "fs/protected_hardlinks": 1,
}


def ship_baseline(folder):
    shutil.copytree(BASELINE, folder / "states/hardening")


def cover_kernel(machine):
    """Makes /proc/sys read-only, apart from net.*, which belongs to the machine's own namespace."""
    machine.sh(
        "mount --bind /proc/sys /proc/sys; mount --bind /proc/sys/net /proc/sys/net;"
        "mount -o remount,bind,ro /proc/sys"
    )
    for name, value in COVERED.items():
        if machine.path(path := f"/proc/sys/{name}").exists():
            machine.replace_file(path, f"{value}\n")
    assert machine.run("test", "-w", "/proc/sys/vm/swappiness", check=False).returncode
