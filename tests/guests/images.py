"""Bootable Debian disks: built once, and kept under the environment."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from sentinel.core.files import locked

from support.debootstrap import mirror

CACHE = Path(sys.prefix) / "guests"
_PACKAGES = (
    *("systemd-sysv", "dbus", "libpam-systemd", "udev", "linux-image-cloud-amd64", "iproute2"),
    *("openssh-server", "sudo", "cron", "nftables", "python3", "curl", "ca-certificates"),
    *("ufw", "firewalld", "docker.io", "busybox-static"),
)
_ALSO = {"bookworm": (), "trixie": ("docker-cli", "sudo-rs")}
#: A test starts the firewalls and Docker when it wants them. The timers would only take CPU time.
_SET_UP = """
systemctl -q disable ufw firewalld docker docker.socket containerd
systemctl -q mask apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer e2scrub_reap.service \
    systemd-networkd-wait-online.service serial-getty@ttyS0.service
systemctl -q enable systemd-networkd systemd-network-generator
echo '/dev/vda / ext4 defaults 0 1' > /etc/fstab
: > /etc/apt/sources.list
: > /etc/resolv.conf
rm -f /etc/hostname /etc/machine-id /var/lib/dbus/machine-id
: > /etc/machine-id
mkdir -p -m 700 /root/.ssh
cat > /root/.ssh/authorized_keys
"""


class Image(NamedTuple):
    folder: Path

    @property
    def disk(self):
        return self.folder / "disk.img"

    @property
    def key(self):
        """Logs in as root."""
        return self.folder / "key"


def _run(*argv, **options):
    done = subprocess.run(argv, check=False, capture_output=True, text=True, **options)
    assert not done.returncode, f"{argv[0]}: {done.stdout[-2000:]}{done.stderr[-2000:]}"


def _build(suite, folder):
    shutil.rmtree(folder, ignore_errors=True)
    (root := folder / "root").mkdir(parents=True)
    _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "tests", "-f", folder / "key")
    # Packages' scripts run as root, so they get mounts and process ids of their own.
    apart = ("unshare", "--mount", "--pid", "--fork", "--mount-proc")
    options = ("--variant=important", "--dpkgopt=force-unsafe-io")
    include = f"--include={','.join((*_PACKAGES, *_ALSO[suite]))}"
    _run(*apart, "mmdebstrap", "--quiet", *options, include, suite, root, *mirror())
    _run(
        *apart,
        "--net",
        "chroot",
        root,
        "sh",
        "-ec",
        _SET_UP,
        input=(folder / "key.pub").read_text(),
    )
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(next(root.glob(f"boot/{name}-*")), folder / name)
    _run("mkfs.ext4", "-q", "-d", root, folder / "draft.img", "4G")
    shutil.rmtree(root)
    (folder / "draft.img").rename(folder / "disk.img")


def image(suite):
    with locked(CACHE / f"{suite}.lock"):
        if not (found := Image(CACHE / suite)).disk.exists():
            _build(suite, found.folder)
    return found
