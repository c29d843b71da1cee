"""The proxy for an AWS account: its machines, and containment of instances and access keys."""

import importlib.util
from collections.abc import Callable, Mapping

from sentinel.core.config.settings import MasterConfig
from sentinel.host.proxies.cloud.aws_account import AwsAccount, Settings, addresses_of
from sentinel.host.proxies.cloud.provider import Machine, Profile
from sentinel.model.errors import Invalid, needs_extra
from sentinel.model.values import Data, normalise
from sentinel.plugin.containment import ReversibleAction
from sentinel.plugin.proxy import Proxy


def _machine(instance: Data) -> Machine:
    tags = {each["Key"]: each["Value"] for each in instance.get("Tags", ())}
    name, state = tags.get("Name", ""), instance["State"]["Name"]
    return Machine(instance["InstanceId"], name, state, addresses_of(instance))


class Aws(AwsAccount):
    """The proxy for one AWS account and region."""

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
        specifications = options.pop("TagSpecifications", ())
        by_type = {each["ResourceType"]: each["Tags"] for each in specifications}
        by_type["instance"] = [*by_type.get("instance", ()), {"Key": "Name", "Value": name}]
        tags = [{"ResourceType": kind, "Tags": each} for kind, each in by_type.items()]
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
