"""Load, memory and uptime."""

import time
from datetime import UTC, datetime

from sentinel.host.system.programs import read_lines
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function


def _proc_rows(ctx: Context, file: str) -> list[list[str]]:
    return [line.split() for line in read_lines(ctx.host, f"/proc/{file}")]


@function("reads", example="status.uptime")
def uptime(ctx: Context) -> Data:
    """Return when the host started, and how long ago that is."""
    import psutil

    seconds = int(float(_proc_rows(ctx, "uptime")[0][0]))
    since = int(time.time()) - seconds
    return {
        "seconds": seconds,
        "since_t": since,
        "since_iso": datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%dT%H:%M:%S"),
        "days": seconds // 86400,
        "time": f"{seconds // 3600 % 24}:{seconds // 60 % 60:02}",
        "users": len(psutil.users()),
    }


@function("reads", proxies=("ssh",), example="status.loadavg")
def loadavg(ctx: Context) -> dict[str, float]:
    """Return the load over 1, 5 and 15 minutes."""
    loads = map(float, _proc_rows(ctx, "loadavg")[0][:3])
    return dict(zip(("1-min", "5-min", "15-min"), loads, strict=True))


@function("reads", proxies=("ssh",), example="status.meminfo")
def meminfo(ctx: Context) -> Data:
    """Return the kernel's counts of memory."""
    return {
        key.rstrip(":"): dict(zip(("value", "unit"), rest, strict=False))
        for key, *rest in _proc_rows(ctx, "meminfo")
    }


@function("reads", proxies=("ssh",), example="status.vmstats")
def vmstats(ctx: Context) -> dict[str, int]:
    """Return the kernel's counts of paging."""
    return {key: int(count) for key, count in _proc_rows(ctx, "vmstat")}


@function("reads", example="status.nproc")
def nproc(ctx: Context) -> int:
    """Return the number of processors."""
    return int(ctx.grains["num_cpus"])


@function("reads", proxies=("ssh",), example="status.version")
def version(ctx: Context) -> str:
    """Return the kernel's version and build."""
    return read_lines(ctx.host, "/proc/version")[0]


@function("reads", example="status.procs")
def procs(ctx: Context) -> Data:
    """Return the user and command of every process, by id."""
    import psutil

    found = (each.info for each in psutil.process_iter(["pid", "username", "cmdline", "name"]))
    return {
        str(one["pid"]): {"user": one["username"], "cmd": " ".join(one["cmdline"] or [one["name"]])}
        for one in found
    }
