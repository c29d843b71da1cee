"""The proxy for any provider that Apache Libcloud knows, and for Docker's containers."""

import importlib.util
import inspect
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from sentinel.core.config.settings import MasterConfig
from sentinel.host.proxies.cloud.provider import Machine, Profile, Provider
from sentinel.model.errors import Invalid, SentinelError, brief, needs_extra, suggest
from sentinel.model.kinds import Credential
from sentinel.model.values import Data, normalise
from sentinel.plugin.proxy import Proxy

_USER_DATA = ("ex_userdata", "ex_user_data")


class Settings(msgspec.Struct, kw_only=True):
    driver: str
    key: Credential = ""
    secret: Credential | None = None
    #: Further arguments of the driver, such as `region` or `host`.
    options: Data = {}
    master_address: str | None = None


class _Libcloud(Provider):
    def __init__(self, name: str, settings: Settings, driver_class: Any) -> None:
        super().__init__(name, "libcloud")
        self._settings, self._driver_class = settings, driver_class
        self.master_address = settings.master_address

    @contextmanager
    def _driver(self) -> Iterator[Any]:
        """Make a new driver each time, since threads may not share one."""
        settings = self._settings
        credentials = filter(None, [settings.key, settings.secret])
        try:
            yield self._driver_class(*credentials, **normalise(settings.options))
        except SentinelError:
            raise
        except Exception as error:
            # Its text may quote the request, with the credentials or the token in it.
            status = getattr(error, "code", None) or getattr(error, "http_code", "")
            problem = f"{self.id} failed: {type(error).__name__} {status}"
            raise SentinelError(problem.strip()) from None


class _Compute(_Libcloud):
    def _machine(self, node: Any) -> Machine:
        addresses = [*node.public_ips, *node.private_ips]
        return Machine(str(node.id), node.name, str(node.state), addresses)

    def machines(self) -> list[Machine]:
        with self._driver() as driver:
            nodes = driver.list_nodes()
            return [self._machine(each) for each in nodes if each.state != "terminated"]

    def create(self, name: str, profile: Profile, user_data: str) -> Machine:
        from libcloud.compute.base import NodeImage

        with self._driver() as driver:
            parameters = inspect.signature(driver.create_node).parameters
            if not (argument := next((each for each in _USER_DATA if each in parameters), None)):
                raise Invalid(f"Libcloud's {self._settings.driver} driver takes no user data")
            options = {**normalise(profile.options), argument: user_data}
            options["size"] = _lookup("size", profile.size, driver.list_sizes())
            if profile.location:
                options["location"] = _lookup("location", profile.location, driver.list_locations())
            image = NodeImage(profile.image, profile.image, driver)
            return self._machine(driver.create_node(name=name, image=image, **options))

    def destroy(self, id: str) -> None:
        with self._driver() as driver:
            for node in driver.list_nodes():
                if str(node.id) == id and not driver.destroy_node(node):
                    raise SentinelError(f"{self.id} did not destroy {id}")


def _lookup(what: str, wanted: str | None, offered: list[Any]) -> Any:
    if not (found := next((each for each in offered if wanted in (str(each.id), each.name)), None)):
        raise Invalid(f"the provider has no {what} {brief(wanted)}")
    return found


class _Containers(_Libcloud):
    makes_containers = True

    def _machine(self, container: Any) -> Machine:
        name, addresses = container.name.lstrip("/"), list(container.ip_addresses)
        return Machine(container.id, name, str(container.state), addresses)

    def machines(self) -> list[Machine]:
        with self._driver() as driver:
            return list(map(self._machine, driver.list_containers()))

    def create(self, name: str, profile: Profile, user_data: str) -> Machine:
        from libcloud.container.base import ContainerImage

        with self._driver() as driver:
            image = ContainerImage(profile.image, profile.image, profile.image, "", driver)
            options = {"entrypoint": ["sh", "-c"], "command": shlex.quote(user_data)}
            options |= normalise(profile.options)
            return self._machine(driver.deploy_container(name, image, **options))

    def destroy(self, id: str) -> None:
        with self._driver() as driver:
            if (container := driver.get_container(id)).state == "running":
                driver.stop_container(container)
            driver.destroy_container(container)


def proxies(name: str, settings: Settings, config: MasterConfig) -> list[Proxy]:
    if not importlib.util.find_spec("libcloud"):
        raise needs_extra("A Libcloud proxy", "cloud")
    if settings.driver.lower() == "docker":
        from libcloud.container.drivers.docker import DockerContainerDriver

        return [_Containers(name, settings, DockerContainerDriver)]
    from libcloud.compute.providers import DRIVERS, get_driver

    if (driver := settings.driver.lower()) not in DRIVERS:
        hint = suggest(driver, map(str, DRIVERS))
        raise Invalid(f"Libcloud has no driver {brief(driver)}", hint=hint)
    return [_Compute(name, settings, get_driver(driver))]
