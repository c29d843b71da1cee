"""The base class of the package managers, with what it caches during a job."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.states import Failed

_REFRESHED, _INSTALLED = "pkg.refreshed", "pkg.installed"


class Offer(NamedTuple):
    """The versions of one package that the repositories have."""

    #: What the manager would choose by itself.
    candidate: str
    versions: list[str]


class Options(NamedTuple):
    fromrepo: str | None = None
    install_recommends: bool = True
    skip_verify: bool = False


class PackageManager(ABC):
    """What functions and states need from apt or dnf."""

    #: How the names of its package files end.
    suffix: str
    #: Files that change whenever a package does.
    databases: tuple[str, ...]
    #: Folders that change whenever the lists of packages are fetched.
    lists: tuple[str, ...] = ()

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.host = ctx.host

    @abstractmethod
    def compare(self, left: str, right: str) -> int: ...

    @abstractmethod
    def _read_installed(self) -> dict[str, str]: ...

    @abstractmethod
    def _refresh(self) -> Data: ...

    @abstractmethod
    def offers(self, names: Sequence[str], fromrepo: str | None) -> dict[str, Offer]:
        """Return an offer for each of these names that a repository has."""

    @abstractmethod
    def install(self, versions: Mapping[str, str | None], options: Options) -> None:
        """Install by name or by a file's path. None leaves the version to the manager."""

    @abstractmethod
    def remove(self, names: Sequence[str], purge: bool) -> None: ...

    @abstractmethod
    def upgrades(self, dist_upgrade: bool, fromrepo: str | None) -> dict[str, str]: ...

    @abstractmethod
    def upgrade(self, dist_upgrade: bool, fromrepo: str | None) -> None: ...

    @abstractmethod
    def held(self) -> set[str]: ...

    @abstractmethod
    def set_held(self, names: Sequence[str], held: bool) -> None: ...

    @abstractmethod
    def security_upgrades(self) -> dict[str, str]: ...

    @abstractmethod
    def upgrade_to(self, versions: Mapping[str, str]) -> None:
        """Upgrade to these versions. Unlike `install`, it keeps a dependency marked as one."""

    @abstractmethod
    def also_upgraded(self, versions: Mapping[str, str]) -> list[str]:
        """Return the packages that `upgrade_to` would change."""

    @abstractmethod
    def files(self, names: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def can_fetch(self, name: str, version: str) -> bool:
        """Whether a repository has this version, whatever is installed."""

    @abstractmethod
    def needs_reboot(self) -> bool: ...

    def repack(self, name: str, folder: str) -> str | None:
        """Make a package file from what is installed, if there is a tool for that."""
        return None

    def repair(self) -> None:  # noqa: B027
        """Finish an installation that a crash interrupted, as far as that can be done."""

    def leftovers(self) -> dict[str, str]:
        """Return the removed packages whose configuration is still there."""
        return {}

    def plain_name(self, name: str) -> str:
        """Drop the machine's own architecture from a name, as `installed` does."""
        return name

    def installed(self) -> dict[str, str]:
        """Return versions by name, with commas between several. It is cached until a change."""
        # What a resumed job has cached differs, so its queries would differ too.
        return dict(self.ctx.checkpoint(_INSTALLED, self._cached_installed))

    def _cached_installed(self) -> dict[str, str]:
        files = filter(None, map(self.host.stat, self.databases))
        stamp = [(file.inode, file.mtime, file.size) for file in files]
        if not stamp or self.ctx.job_cache.get(_INSTALLED, (None,))[0] != stamp:
            self.ctx.job_cache[_INSTALLED] = (stamp, self._read_installed())
        return dict(self.ctx.job_cache[_INSTALLED][1])

    def refresh(self) -> Data:
        report = self._refresh()
        self.ctx.job_cache[_REFRESHED] = True
        return report

    def refresh_lists(self, refresh: bool | None) -> None:
        """Refresh the lists: always, never, or for None once in a job. A dry run never does."""

        def refresh_if_wanted() -> None:
            wanted = not self.ctx.job_cache.get(_REFRESHED) if refresh is None else refresh
            if wanted and not self.ctx.scope.test:
                self.refresh()

        self.ctx.checkpoint(_REFRESHED, refresh_if_wanted)

    def unless_recent(self, refresh: bool | None, seconds: int | None) -> bool | None:
        """Return False if the lists are newer than `seconds`, and otherwise `refresh`."""
        if seconds is None:
            return refresh
        if not self.lists:
            raise Invalid("dnf has no use for cache_valid_time", hint="set metadata_expire")
        times = [folder.mtime for folder in map(self.host.stat, self.lists) if folder]
        return False if time.time() - max(times, default=0) < seconds else refresh

    def repositories_changed(self) -> None:
        self.ctx.job_cache.pop(_REFRESHED, None)

    def tracking(self, act: Callable[[], object]) -> Data:
        """Call `act`, and report each changed package's old and new version, even if it fails."""
        before = self.installed()
        try:
            act()
        except SentinelError as error:
            raise Failed(str(error), self._changed_since(before)) from None
        return self._changed_since(before)

    def _changed_since(self, before: dict[str, str]) -> Data:
        self.ctx.job_cache.pop(_INSTALLED, None)
        return differences(before, self.installed())


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> Data:
    return {
        name: {"old": before.get(name, ""), "new": after.get(name, "")}
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    }
