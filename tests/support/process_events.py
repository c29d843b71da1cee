"""The kernel's process events for a minion in a test's namespaces, and setuid programs to run.

    minion = site.new_minion("web1", beacons={"privilege": {}}).start(prefix=with_kernel_events())
    helper = build_helper(machine)
    machine.run(*AS_NOBODY, helper)               # gains root and exits at once
    machine.start(*AS_NOBODY, helper, "stay")     # gains root and waits to be killed

The kernel reports the whole machine, and only to a socket of the first network namespace. Run as a
program, this file opens one there and then becomes the command that follows.
"""

import ctypes
import os
import socket
import sys

NOBODY = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")

_HELPER = r"""
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    if (setuid(0)) return 1;
    if (count > 1 && !strcmp(words[1], "stay")) pause();
    return 0;
}
"""


def own_processes_only():
    """Returns a prefix for `Node.start`, with which the minion reports only processes that this
    test process started."""
    return ("env", f"SENTINEL_PROCESS_ROOT={os.getpid()}")


def with_kernel_events():
    """Like `own_processes_only`, and the minion gets the kernel's events instead of polling."""
    # The test's own thread may be inside a machine; its parent never is.
    return (*own_processes_only(), sys.executable, "-I", __file__, f"/proc/{os.getppid()}/ns/net")


def build_helper(machine, name="helper", source=_HELPER, mode="4755", folder="/run/helpers"):
    """Compile a program, owned by root, onto a tmpfs that only `machine` has. Returns its path."""
    from support.programs import require  # Not at the top: as a program, this file runs alone.

    require("gcc", "setpriv")
    machine.sh(f"mkdir -p {folder}; mountpoint -q {folder} || mount -t tmpfs none {folder}")
    path = f"{folder}/{name}"
    machine.run("gcc", "-pipe", "-pthread", "-x", "c", "-", "-o", path, input=source)
    machine.run("chmod", mode, path)
    return path


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns")


def _launch(first_namespace, *argv):
    with open("/proc/self/ns/net") as own, open(first_namespace) as first:
        _enter(first)
        connector = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, 11)
        _enter(own)
    connector.set_inheritable(True)
    os.execvpe(argv[0], argv, os.environ | {"SENTINEL_PROCESS_SOCKET": str(connector.fileno())})


if __name__ == "__main__":
    _launch(*sys.argv[1:])
