"""Throwaway hosts that a master reaches by a real sshd."""

import shutil

import yaml

from support.programs import require
from support.site import write
from support.waiting import until

PASSWORD = "correct horse 'battery' $taple"


class SshHost:
    """Root logs in with the key `priv`. The user `ann` has a password, and sudo asks for it."""

    def __init__(self, machine, folder, settings=""):
        require("sshd", "ssh", "sudo")
        self.machine, self.priv = machine.throwaway_root(), folder / "id"
        if not self.priv.exists():
            folder.mkdir(exist_ok=True)
            machine.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.priv)
        machine.sh(
            f"mkdir -m 755 /run/sshd /run/keys; cp {self.priv}.pub /run/keys/root;"
            "mount -t tmpfs none /dev/shm; rm -f /root/.bashrc; usermod -p '*' root;"
            "useradd -m -s /bin/sh ann; echo 'ann ALL=(ALL) ALL' > /etc/sudoers.d/ann;"
            "echo 'Defaults !fqdn' >> /etc/sudoers.d/ann; echo 127.0.0.1 $(uname -n) > /run/hosts;"
            "mount --bind /run/hosts /etc/hosts"
        )
        machine.run("chpasswd", "-c", "SHA512", input=f"ann:{PASSWORD}\n")
        common = "Port 22\nAuthorizedKeysFile /run/keys/%u\nStrictModes no\nPidFile none\n"
        # The default exchange takes ten times as long.
        common += "KexAlgorithms curve25519-sha256\n"
        write(machine.path("/run/sshd_config"), common + settings)
        self._sshd = None
        self.new_key()

    def new_key(self):
        if self._sshd:
            self._sshd.kill()
            self._sshd.wait()
        self.machine.sh("rm -f /run/host_key; ssh-keygen -q -t ed25519 -N '' -f /run/host_key")
        self.fingerprint = self.machine.sh("ssh-keygen -lf /run/host_key.pub").split()[1]
        argv = ("-D", "-f", "/run/sshd_config", "-h", "/run/host_key", "-E", "/run/sshd.log")
        self._sshd = self.machine.start(shutil.which("sshd"), *argv)
        until(lambda: ":22 " in self.machine.sh("ss -ltn"))

    def add_to_known_hosts(self, site, address="10.0.0.2"):
        """Adds this host's key to the master's known hosts, for every port."""
        file = site.master.keys / "ssh/known_hosts"
        for folder in (site.master.keys, file.parent):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        key = self.machine.path("/run/host_key.pub").read_text()
        write(file, f"{address},[{address}]:* {key}").chmod(0o600)


def roster(site, **hosts):
    """Writes the master's list of SSH hosts."""
    write(site.master.folder / "roster", yaml.safe_dump(hosts))
