"""Space on file systems."""

import re

from sentinel.host.system.programs import run
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import AbsolutePath
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))

_ROW = re.compile(r"^(.*?\S) +(\d+) +(\d+) +(-?\d+) +(\d+%|-) +(/.*)$", re.M)


def _df(ctx: Context, option: str, *columns: str) -> Data:
    # If one mount cannot be read, df lists the rest and exits with 1.
    rows = _ROW.findall(run(ctx.host, "df", "-P", option, ok=(0, 1), timeout=60).stdout)
    return {row[-1]: dict(zip(("filesystem", *columns), row, strict=False)) for row in rows}


@function("reads", example="disk.usage")
def usage(ctx: Context) -> Data:
    """Return the space used and free on each mount, in KiB."""
    return _df(ctx, "-k", "1K-blocks", "used", "available", "capacity")


@function("reads", example="disk.inodeusage")
def inodeusage(ctx: Context) -> Data:
    """Return the inodes used and free on each mount."""
    return _df(ctx, "-i", "inodes", "used", "free", "use")


@function("reads", example="disk.percent /var")
def percent(ctx: Context, args: AbsolutePath | None = None) -> object:
    """Return how full one mount is, or with no argument, how full each is."""
    full = {mount: row["capacity"] for mount, row in usage.run(ctx).items()}
    if args and args not in full:
        raise SentinelError(f"nothing is mounted at {args}", hint="disk.usage lists the mounts")
    return full[args] if args else full
