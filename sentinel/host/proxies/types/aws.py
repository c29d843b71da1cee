"""The proxy for an AWS account: its machines, and containment of instances and access keys."""

import importlib.util
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sentinel.core.config.settings import MasterConfig
from sentinel.core.secrets.types import aws
from sentinel.host.proxies.cloud.provider import Machine, Profile, Provider
from sentinel.model.errors import Invalid, NoAnswer, brief, needs_extra
from sentinel.model.values import Data, normalise
from sentinel.plugin.containment import ReversibleAction
from sentinel.plugin.proxy import Proxy

_PRESENT = ["pending", "running", "stopping", "stopped"]


class Settings(aws.Settings, kw_only=True):
    master_address: str | None = None
    protected_instances: list[str] = []  # noqa: RUF012
    protected_keys: list[str] = []  # noqa: RUF012


def addresses_of(instance: Data) -> list[str]:
    return [instance[key] for key in ("PublicIpAddress", "PrivateIpAddress") if instance.get(key)]


def _machine(instance: Data) -> Machine:
    tags = {each["Key"]: each["Value"] for each in instance.get("Tags", ())}
    name, state = tags.get("Name", ""), instance["State"]["Name"]
    return Machine(instance["InstanceId"], name, state, addresses_of(instance))


class Aws(Provider):
    """One AWS account and region."""

    def __init__(self, name: str, settings: Settings, config: MasterConfig) -> None:
        super().__init__(name, "aws")
        self.settings, self.master = settings, config.settings
        self.master_address = settings.master_address
        self._services: dict[str, aws.Service] = {}
        self._opening = threading.Lock()

    def service(self, name: str) -> aws.Service:
        with self._opening:
            if name not in self._services:
                self._services[name] = aws.Service(name, self.settings)
            return self._services[name]

    def ec2(self, operation: str, **arguments: Any) -> Any:
        return self.service("ec2").call(operation, **arguments)

    def instances(self, **filters: str) -> Iterator[Data]:
        wanted = [{"Name": key, "Values": [value]} for key, value in filters.items()]
        asked: Data = {"Filters": [*wanted, {"Name": "instance-state-name", "Values": _PRESENT}]}
        while True:
            page = self.ec2("describe_instances", **asked)
            yield from (each for group in page["Reservations"] for each in group["Instances"])
            if not page.get("NextToken"):
                return
            asked["NextToken"] = page["NextToken"]

    def instance(self, which: str) -> Data:
        """Find an instance by its id, or by a Name tag that only one has."""
        key = "instance-id" if which.startswith("i-") else "tag:Name"
        if len(found := list(self.instances(**{key: which}))) > 1:
            raise Invalid(f"{len(found)} instances have the name {brief(which)}", hint="give an id")
        if not found:
            raise NoAnswer(f"{self.id} has no instance {brief(which)}")
        return found[0]

    def grains(self) -> Data:
        return {"region": self.settings.region}

    def containment_actions(
        self, check_network: Callable[[str], None]
    ) -> Mapping[str, ReversibleAction]:
        from sentinel.host.proxies.aws_containment import DisabledKey, Quarantine

        return {"quarantine": Quarantine(self, check_network), "access_key": DisabledKey(self)}

    def machines(self) -> list[Machine]:
        return list(map(_machine, self.instances()))

    def create(self, name: str, profile: Profile, user_data: str) -> Machine:
        if not profile.size:
            raise Invalid("the profile has no size")
        options = normalise(profile.options)
        given = options.pop("TagSpecifications", ())
        kinds = {each["ResourceType"]: each["Tags"] for each in given}
        kinds["instance"] = [*kinds.get("instance", ()), {"Key": "Name", "Value": name}]
        tags = [{"ResourceType": kind, "Tags": each} for kind, each in kinds.items()]
        options |= {"Placement": {"AvailabilityZone": profile.location}} if profile.location else {}
        options.update(ImageId=profile.image, InstanceType=profile.size, MinCount=1, MaxCount=1)
        reply = self.ec2("run_instances", **options, UserData=user_data, TagSpecifications=tags)
        return _machine(reply["Instances"][0])

    def destroy(self, id: str) -> None:
        self.ec2("terminate_instances", InstanceIds=[id])


def proxies(name: str, settings: Settings, config: MasterConfig) -> list[Proxy]:
    if not importlib.util.find_spec("boto3"):
        raise needs_extra("An AWS proxy", "aws")
    return [Aws(name, settings, config)]
