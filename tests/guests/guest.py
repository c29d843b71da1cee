"""Debian guests under qemu, on a bridge in a throwaway network namespace."""

import json
import os
import shlex
import subprocess
from contextlib import closing

from guests.images import image
from support.machine import Machine
from support.site import json_lines
from support.waiting import until

#: The administrator's address, and the guests' gateway.
ADMIN = "198.18.0.1"
ATTACKERS = [f"203.0.113.{n}" for n in range(1, 9)]
#: Software emulation is slow, the more so with two guests.
PATIENCE = 900
_SSH_OPTIONS = (
    *("-F/dev/null", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"),
    *("-oLogLevel=ERROR", "-oKexAlgorithms=curve25519-sha256"),
)


class Network:
    """No packet can leave it, since its namespace has no other interface."""

    def __init__(self, stack, folder):
        self._stack, self._folder, self._guests = stack, folder, 0
        self.machine = stack.enter_context(closing(Machine()))
        self.machine.sh(
            f"ip link add lan type bridge; ip address add {ADMIN}/24 dev lan; ip link set lan up;"
            + "".join(f"ip address add {each}/32 dev lo;" for each in ATTACKERS)
        )

    def start_guest(self, name, suite):
        self._guests += 1
        return Guest(self.machine, self._folder / name, suite, 10 + self._guests)


class Guest:
    def __init__(self, machine, folder, suite, number):
        self.name, self.address, self.suite = folder.name, f"198.18.0.{number}", suite
        self._machine, self._folder, self._image = machine, folder, image(suite)
        folder.mkdir(parents=True)
        disk, tap, base = folder / "disk.qcow2", f"tap{number}", self._image.folder
        machine.run("qemu-img", "create", "-fqcow2", "-Fraw", "-b", self._image.disk, disk)
        machine.sh(f"ip tuntap add {tap} mode tap; ip link set {tap} master lan up")
        kernel_options = (
            f"root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 "
            f"systemd.hostname={self.name} ip={self.address}::{ADMIN}:255.255.255.0::eth0:off"
        )
        machine.start(
            *("qemu-system-x86_64", "-accel", "tcg", "-M", "q35", "-m", "2048"),
            *("-nodefaults", "-display", "none", "-serial", f"file:{folder}/console.log"),
            *("-kernel", base / "vmlinuz", "-initrd", base / "initrd.img"),
            *("-append", kernel_options, "-device", "virtio-rng-pci"),
            *("-drive", f"file={disk},if=virtio,cache=unsafe"),
            *("-netdev", f"tap,id=lan,ifname={tap},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=lan,mac=52:54:00:00:00:{number},romfile="),
        )

    def _ssh(self, *options):
        shared = ("-oControlMaster=auto", "-oControlPersist=1h", f"-oControlPath=/run/{self.name}")
        alive = ("-oConnectTimeout=60", "-oServerAliveInterval=20", "-oServerAliveCountMax=6")
        login = ("-i", self._image.key, f"root@{self.address}")
        return ("ssh", *_SSH_OPTIONS, *shared, *alive, *options, *login)

    def run(self, script, *, check=True, **options):
        """Runs a shell script as root, and returns the `CompletedProcess`."""
        argv = (*self._ssh(), f"set -e; {script}")
        if not {"input", "stdin"} & options.keys():
            options["stdin"] = subprocess.DEVNULL
        return self._machine.run(*argv, check=check, timeout=PATIENCE, **options)

    def sh(self, script):
        return self.run(script).stdout.strip()

    def succeeds(self, script):
        return not self.run(script, check=False).returncode

    def json(self, *words):
        return json.loads(self.sh(shlex.join(("sentinel", "--out=json", *words))))

    def json_lines(self, *words):
        return json_lines(self.sh(shlex.join(("sentinel", "--out=json", *words))))

    def copy_in(self, folder, *files):
        for file in files:
            with open(file, "rb") as content:
                target = f"{folder}/{os.path.basename(file)}"
                self.run(f"mkdir -p {folder}; cat > {target}", stdin=content)

    def await_boot(self):
        until(lambda: self.succeeds("true"), timeout=PATIENCE, step=2)
        self.run("systemctl is-system-running --wait", check=False)

    def begin_reboot(self):
        self._boot = self.sh("cat /proc/sys/kernel/random/boot_id")
        self.run("systemctl --no-block reboot", check=False)
        self._machine.run(*self._ssh("-Oexit"), check=False)

    def await_reboot(self):
        is_new = f"[ $(cat /proc/sys/kernel/random/boot_id) != {self._boot} ]"
        until(lambda: self.succeeds(is_new), timeout=PATIENCE, step=2)
        self.await_boot()

    def unit(self, name, property):
        return self.sh(f"systemctl show --value --property={property} sentinel-{name}")

    def guess_passwords(self, source, count):
        """One SSH connection with this many wrong passwords."""
        options = ("-b", source, "-oPreferredAuthentications=password")
        prompts = f"-oNumberOfPasswordPrompts={count}"
        env = os.environ | {"SSH_ASKPASS": "/bin/echo", "SSH_ASKPASS_REQUIRE": "force"}
        argv = ("ssh", *_SSH_OPTIONS, *options, prompts, "-oConnectTimeout=30")
        alive = ("-oServerAliveInterval=5", "-oServerAliveCountMax=3")
        self._machine.run(*argv, *alive, f"nobody@{self.address}", env=env, check=False)

    def is_open_to(self, source, port=22):
        try:
            self._machine.connect(self.address, port, source, timeout=3).close()
        except OSError:
            return False
        return True

    def complaints(self):
        """The journal's warnings and errors by Sentinel, or by systemd about it, from all boots."""
        lines = self.sh("journalctl --priority=warning --output=short-monotonic --quiet")
        return [line for line in lines.splitlines() if "sentinel" in line.lower()]
