"""Files that packages, repository keys and SSH keys are taken from."""

from typing import Annotated

from sentinel.host.system.names import matching
from sentinel.model.errors import SentinelError
from sentinel.plugin.context import Context
from sentinel.plugin.host import RemoteHost
from sentinel.plugin.states import NotYet

_SOURCE = r"(?:salt://|https?://|file:///|/)[^\x00-\x1f]+"
_HINT = "give a salt:// or https:// URL, or an absolute path"
Source = Annotated[str, matching("source", _SOURCE, _HINT, "fixed")]


def fetch(ctx: Context, source: str) -> str:
    """Return the path at which the job's host can read a source, after fetching it if need be."""
    if source.startswith("salt://"):
        if not (found := ctx.files.find(source, ctx.scope.saltenv)):
            raise SentinelError(f"{source} is not in the file roots of {ctx.scope.saltenv}")
        if isinstance(ctx.host, RemoteHost):
            return str(ctx.call("cp.cache_file", source))
        return found.local_path
    if source.startswith("http"):
        if not (cached := ctx.call("cp.cache_file", source)):
            raise SentinelError(f"{source} could not be downloaded")
        return str(cached)
    if not ctx.host.exists(path := source.removeprefix("file://")):
        raise NotYet(f"{path} does not exist")
    return path
