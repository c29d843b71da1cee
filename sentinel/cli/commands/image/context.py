"""The context that a function gets while an image is baked."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, cast

from sentinel.cli.commands.image.chroot import ImageHost
from sentinel.core.config.settings import MinionConfig
from sentinel.host.local import LocalHost
from sentinel.host.proxies.ssh.grains import find_grains
from sentinel.minion.context import MinionContext
from sentinel.minion.services import MinionServices
from sentinel.model.errors import Refused
from sentinel.model.values import Data, normalise
from sentinel.plugin.context import JobInfo
from sentinel.plugin.functions import Function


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
