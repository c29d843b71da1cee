"""Debian's FRR in a throwaway root, with vtysh as the login shell of a real sshd."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import require
from support.switches import new_key
from support.waiting import until

FILES = Path(os.environ.get("FRR_ROOT") or Path(sys.prefix) / "frr")
_SET_UP = f"""
cp -r {FILES}/usr/bin {FILES}/usr/lib /usr/; cp -r {FILES}/usr/share/yang /usr/share/
groupadd -r frrvty; useradd -r -U -G frrvty frr
useradd -m -p '*' -G frr,frrvty -s /usr/bin/vtysh net
install -d -o frr -g frrvty -m 775 /etc/frr /run/frr; mkdir -p /run/sshd
echo 'service integrated-vtysh-config' > /etc/frr/vtysh.conf
install -o net -g frr -m 660 /dev/null /etc/frr/frr.conf
printf '%s sufficient pam_permit.so\\n' auth account > /etc/pam.d/frr
echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding
"""


class Router:
    def __init__(self, machine):
        require("sshd")
        if not (FILES / "usr/bin/vtysh").exists():
            pytest.skip(f"FRR is not unpacked in {FILES}")
        self.machine = machine.throwaway_root()
        machine.sh(_SET_UP)
        self.login_key, allowed = new_key()
        host_key, self.public = new_key()
        machine.path("/run/allowed").write_text(allowed)
        machine.path("/run/host_key").write_text(host_key)
        machine.path("/run/host_key").chmod(0o600)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        options = (
            "-oAuthorizedKeysFile=/run/allowed",
            "-oStrictModes=no",
            "-oPidFile=/run/sshd.pid",
        )
        machine.start("/usr/sbin/sshd", "-D", "-f/dev/null", "-h/run/host_key", *options, **quiet)
        for daemon in ("zebra", "staticd"):
            machine.start(f"/usr/lib/frr/{daemon}", "-P0", **quiet)
            until(machine.path(f"/run/frr/{daemon}.vty").exists)
        until(machine.path("/run/sshd.pid").exists)

    def vtysh(self, *commands):
        return self.machine.run("vtysh", *(f"-c{command}" for command in commands)).stdout

    def text(self):
        return self.vtysh("show running-config")
