"""Finds this host's containers and their logs, from the files of Docker and of the kubelet."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from sentinel.beacons.envelope import json_fields

_DOCKER_SETTINGS, _DOCKER_ROOT = Path("/etc/docker/daemon.json"), "/var/lib/docker"
_POD_LOGS = "/var/log/pods"
#: The kubelet mounts a file from this folder into each container.
_POD_MOUNT = re.compile(r"/pods/([0-9a-f-]{32,36})/containers/([a-z0-9-]{1,63})/")


class Container(NamedTuple):
    #: Docker's name for it, or NAMESPACE/POD/CONTAINER.
    name: str
    #: Its log's path or glob; None if its log driver writes no file that can be read.
    log: str | None
    #: Of a Docker container: its first process, and the host's folder for each of its volumes.
    pid: int = 0
    volumes: tuple[tuple[str, str], ...] = ()
    #: Of a pod's container: the pod's uid, and the container's own name.
    in_pod: tuple[str, str] | None = None

    def path_on_host(self, path: str) -> str | None:
        for inside, outside in sorted(self.volumes, reverse=True):
            if Path(path).is_relative_to(inside):
                return str(outside / Path(path).relative_to(inside))
        return None


class _Volume(msgspec.Struct, rename="pascal"):
    source: str = ""


class _State(msgspec.Struct, rename="pascal"):
    pid: int = 0


class _DockerContainer(msgspec.Struct, rename="pascal"):
    name: str
    state: _State
    log_path: str = ""
    mount_points: dict[str, _Volume] | None = None


def _docker_containers() -> Iterator[Container]:
    root = _DOCKER_ROOT
    with contextlib.suppress(OSError, UnicodeError):
        root = str((json_fields(_DOCKER_SETTINGS.read_text().strip()) or {}).get("data-root", root))
    for path in sorted(glob.glob(f"{glob.escape(root)}/containers/*/config.v2.json")):
        # A container that is just being made or removed has no whole file.
        with contextlib.suppress(OSError, msgspec.DecodeError):
            found = msgspec.json.decode(Path(path).read_bytes(), type=_DockerContainer)
            mounts = (found.mount_points or {}).items()
            volumes = tuple((inside, each.source) for inside, each in mounts if each.source)
            log = found.log_path if found.log_path.endswith("-json.log") else None
            yield Container(found.name.lstrip("/"), log, found.state.pid, volumes)


def _pod_containers() -> Iterator[Container]:
    for folder in sorted(glob.glob(f"{_POD_LOGS}/*_*_*/*/")):
        pod_folder, name = Path(folder).parts[-2:]
        namespace, pod, uid = pod_folder.split("_", 2)
        log = f"{glob.escape(folder)}*.log"
        yield Container(f"{namespace}/{pod}/{name}", log, in_pod=(uid, name))


def all_containers() -> list[Container]:
    return [*_docker_containers(), *_pod_containers()]


def container_of(pid: int, containers: list[Container]) -> Container | None:
    """The container that the process runs in, if it is one of these."""
    with contextlib.suppress(OSError):
        own_mounts = os.readlink(f"/proc/{pid}/ns/mnt")
        if own_mounts == os.readlink("/proc/thread-self/ns/mnt"):
            return None
        for each in containers:
            with contextlib.suppress(OSError):
                if each.pid and os.readlink(f"/proc/{each.pid}/ns/mnt") == own_mounts:
                    return each
        pods = {each.in_pod: each for each in containers if each.in_pod}
        mounts = Path(f"/proc/{pid}/mountinfo").read_text(errors="replace") if pods else ""
        # A host's service with a private /tmp sees the mounts of every pod.
        if len(found := set(_POD_MOUNT.findall(mounts))) == 1:
            return pods.get(found.pop())
    return None
