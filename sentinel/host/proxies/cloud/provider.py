"""What a proxy must do to be a provider of machines."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import msgspec

from sentinel.model.kinds import Duration
from sentinel.model.values import Data
from sentinel.plugin.proxy import Proxy


class Profile(msgspec.Struct, kw_only=True):
    provider: str
    image: str
    size: str | None = None
    location: str | None = None
    #: Passed to the provider's own call as they are.
    options: Data = {}
    #: For the machine's `minion` file.
    minion: Data = {}
    grains: Data = {}
    #: Applied at first contact. `highstate` is all that the top file gives it.
    states: list[str] = []
    package: str | None = None
    sha256: str | None = None
    enrol_within: Duration = 1800


class Machine(NamedTuple):
    id: str
    name: str
    state: str
    addresses: list[str]


class Provider(Proxy, ABC):
    #: Where a new machine reaches this master.
    master_address: str | None = None
    #: Whether it has no init, so that its user data must end by running the minion.
    makes_containers = False

    @abstractmethod
    def machines(self) -> list[Machine]:
        """All but those that are gone."""

    @abstractmethod
    def create(self, name: str, profile: Profile, user_data: str) -> Machine: ...

    @abstractmethod
    def destroy(self, id: str) -> None: ...
