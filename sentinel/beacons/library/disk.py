"""The `disk` beacon: a file system stays short of space or of inodes."""

import os

import msgspec

from sentinel.beacons.library._options import Delay, Percent
from sentinel.beacons.library._spikes import Sample, SpikeSampler, SpikeSettings, spike_beacon
from sentinel.model.errors import explain
from sentinel.model.kinds import AbsolutePath, Duration


class Settings(SpikeSettings, kw_only=True):
    duration: Delay = 60.0
    margin: Percent = 5.0
    mounts: list[AbsolutePath] = msgspec.field(default_factory=list)
    interval: Duration = 30.0


def _local_mounts() -> list[str]:
    """One for each device. A read-only image is always full, and a remote one may hang."""
    import psutil

    by_device: dict[str, str] = {}
    for part in psutil.disk_partitions():
        if "rw" in part.opts.split(","):
            by_device.setdefault(part.device, part.mountpoint)
    # A container's root has no device.
    return list(by_device.values()) or ["/"]


class _Disk(SpikeSampler):
    description = "file systems"
    unit = "percent"
    ranking = "written_per_second"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._mounts = settings.mounts

    def measure(self) -> list[Sample]:
        samples, self.problem = [], None
        for mount in dict.fromkeys(self._mounts or _local_mounts()):
            try:
                found = os.statvfs(mount)
            except OSError as error:
                if self._mounts:
                    self.problem = f"{explain(error)}; mount it, or take it out of `mounts`"
                continue
            # As df does, it leaves out the blocks that are kept for root.
            for measure, used, free in (
                ("space", found.f_blocks - found.f_bfree, found.f_bavail),
                ("inodes", found.f_files - found.f_ffree, found.f_favail),
            ):
                if used + free > 0:
                    subject = (("mount", mount), ("measure", measure))
                    samples.append(Sample(100 * used / (used + free), subject))
        return samples


configure = spike_beacon(_Disk, Settings, "A file system's use of space or inodes", "mount measure")
