"""The connection to an AWS account, which its proxy and its containment actions share."""

import threading
from collections.abc import Iterator
from typing import Any

from sentinel.core.config.settings import MasterConfig
from sentinel.core.secrets.types import aws
from sentinel.host.proxies.cloud.provider import Provider
from sentinel.model.errors import Invalid, NoAnswer, brief
from sentinel.model.values import Data

_PRESENT = ["pending", "running", "stopping", "stopped"]


class Settings(aws.Settings, kw_only=True):
    master_address: str | None = None
    protected_instances: list[str] = []  # noqa: RUF012
    protected_keys: list[str] = []  # noqa: RUF012


def addresses_of(instance: Data) -> list[str]:
    return [instance[key] for key in ("PublicIpAddress", "PrivateIpAddress") if instance.get(key)]


class AwsAccount(Provider):
    """One AWS account and region."""

    def __init__(self, name: str, settings: Settings, config: MasterConfig) -> None:
        super().__init__(name, "aws")
        self.settings, self.master = settings, config.settings
        self.master_address = settings.master_address
        self._services: dict[str, aws.Service] = {}
        self._services_lock = threading.Lock()

    def service(self, name: str) -> aws.Service:
        with self._services_lock:
            if name not in self._services:
                self._services[name] = aws.Service(name, self.settings)
            return self._services[name]

    def ec2(self, operation: str, **arguments: Any) -> Any:
        return self.service("ec2").call(operation, **arguments)

    def instances(self, **filters: str) -> Iterator[Data]:
        wanted = [{"Name": key, "Values": [value]} for key, value in filters.items()]
        request: Data = {"Filters": [*wanted, {"Name": "instance-state-name", "Values": _PRESENT}]}
        while True:
            page = self.ec2("describe_instances", **request)
            yield from (each for group in page["Reservations"] for each in group["Instances"])
            if not page.get("NextToken"):
                return
            request["NextToken"] = page["NextToken"]

    def instance(self, name: str) -> Data:
        """Find an instance by its id, or by a Name tag that only one has."""
        key = "instance-id" if name.startswith("i-") else "tag:Name"
        if len(found := list(self.instances(**{key: name}))) > 1:
            raise Invalid(f"{len(found)} instances have the name {brief(name)}", hint="give an id")
        if not found:
            raise NoAnswer(f"{self.id} has no instance {brief(name)}")
        return found[0]
