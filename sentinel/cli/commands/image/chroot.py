"""A root folder as a host, and the context that functions get there while an image is baked.

The root is entered through the agent that also serves `sentinel ssh`.
"""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, cast

from sentinel.core.config.settings import MinionConfig
from sentinel.host.local import LocalHost
from sentinel.host.proxies.ssh.client import Client, output_tail
from sentinel.host.proxies.ssh.grains import find_grains
from sentinel.host.proxies.ssh.host import SshHost
from sentinel.host.proxies.ssh.roster import Entry, Target
from sentinel.minion.context import MinionContext
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Refused, SentinelError
from sentinel.model.values import Data, normalise
from sentinel.plugin.context import JobInfo
from sentinel.plugin.functions import Function
from sentinel.plugin.host import Ownership

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#: Capabilities to drop, so that no state changes this machine's firewall, mounts or clock.
_DROPPED = "net_admin sys_admin sys_module sys_time sys_boot sys_rawio audit_control mknod"
_ENTER = r"""
cd "$1"
for each in proc dev run; do [ ! -L $each ]; mkdir -p $each; done
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t tmpfs -o mode=755 none run
mount -t tmpfs -o mode=755 none dev
mkdir -m 1777 run/lock dev/shm dev/pts
mount -t devpts -o newinstance,ptmxmode=666 none dev/pts
for each in null zero full random urandom tty; do
    touch dev/$each; mount --bind /dev/$each dev/$each
done
ln -s pts/ptmx dev/ptmx; ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
exec setpriv --bounding-set="$2" chroot . /bin/sh -c "$3"
"""


class _Chroot(Client):
    def __init__(self, root: Path) -> None:
        super().__init__(Target("image", Entry(host="the root"), None), root)
        self._root = root

    def start(self, command: str, **first: str) -> "subprocess.Popen[bytes]":
        # In a PID namespace of its own, whatever a state starts ends with the agent.
        unshare = ["unshare", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child"]
        dropped = ",".join(f"-{name}" for name in _DROPPED.split())
        env = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        return subprocess.Popen(
            [*unshare, "sh", "-ec", _ENTER, "sh", self._root, dropped, command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env | {"PATH": _PATH, "HOME": "/root", "SYSTEMD_OFFLINE": "1"},
            start_new_session=True,
            umask=0o022,
        )

    def failure(self, stderr: str) -> SentinelError:
        return SentinelError(f"the root cannot be entered: {output_tail(stderr)}")


class ImageHost(SshHost):
    """The image's root as a host. Paths are resolved inside it, so that no link leads out."""

    is_image = True

    def __init__(self, root: Path) -> None:
        super().__init__(_Chroot(root))

    @contextlib.contextmanager
    def temporary_file(self, path: str, content: bytes, mode: int) -> Iterator[None]:
        """Provide a file only while states run. If a state changes it, the change is kept."""
        aside = f"{path}.before-bake"
        if existed := self.stat(path, follow=False):
            self.rename(path, aside)
        self.write(path, [content], Ownership(mode=mode))
        yield
        current = self.stat(path, follow=False)
        is_unchanged = current and current.kind == "file" and self.read(path) == content
        if is_unchanged:
            self.remove(path)
        if existed and is_unchanged:
            self.rename(aside, path)
        elif existed:
            self.remove(aside)


class ImageContext(MinionContext):
    def __init__(self, config: MinionConfig, host: ImageHost, scratch: Path) -> None:
        super().__init__(MinionServices(config), JobInfo())
        self._config, self._image, self._scratch = config, host, scratch
        self.host = cast(LocalHost, host)

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not function.safety.runs_for("image"):
            raise Refused(
                f"{function.name} needs a running system, and an image has none",
                hint="leave it out with {% if not grains.get('image') %}",
            )

    def _load_grains(self) -> Data:
        own = normalise(self._config.settings.grains)
        return {**find_grains(self._image, self.id), **own, "id": self.id, "image": True}

    @property
    def cache_dir(self) -> Path:
        return self._scratch

    @property
    def leases(self) -> NoReturn:
        raise Refused("an image holds no leases")

    def send_event(self, tag: str, data: Data) -> None:
        raise Refused("an image has no master to send events to")
