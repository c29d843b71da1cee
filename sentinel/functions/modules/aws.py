"""Containment and evidence in an AWS account. The target is its proxy."""

import re
from typing import TYPE_CHECKING, Annotated, cast

from sentinel.model.errors import Invalid, Refused, brief
from sentinel.model.kinds import Duration, Kind, Name
from sentinel.model.names import new_id
from sentinel.model.values import Data
from sentinel.plugin.context import Context, LeaseTerms
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Budget, Safety

DEFAULT_SAFETY = Safety(proxies=("aws",))
_BUDGET = Budget(actions=5, per=600)

if TYPE_CHECKING:
    from sentinel.host.proxies.types.aws import Aws


def _account(ctx: Context) -> "Aws":
    if ctx.proxy.type != "aws":
        raise Refused(f"{ctx.id} is not an AWS proxy")
    return cast("Aws", ctx.proxy)


def _parse_key(value: object) -> str:
    if not re.fullmatch("[A-Z0-9]{16,128}", str(value)):
        raise Invalid(f"{brief(str(value)[:4])}... is not the id of an access key")
    return str(value)


KeyId = Annotated[str, Kind("an access key's id", _parse_key)]


@function(
    "contains",
    idempotent=True,
    rule_budget=_BUDGET,
    example="aws.quarantine i-0123456789abcdef0 duration=1h",
)
def quarantine(ctx: Context, instance: Name, duration: Duration = 600) -> Data:
    """Leave an instance, given by id or name, able to reach only the master for a time."""
    subject = _account(ctx).instance(instance)["InstanceId"]
    return ctx.leases.hold("quarantine", subject, LeaseTerms(duration), ctx.job).view(ctx.id)


@function(
    "contains",
    idempotent=True,
    rule_budget=_BUDGET,
    example="aws.disable_key AKIAIOSFODNN7EXAMPLE duration=1d",
)
def disable_key(ctx: Context, key_id: KeyId, duration: Duration = 600) -> Data:
    """Make an IAM user's access key inactive for a time."""
    _account(ctx)
    return ctx.leases.hold("access_key", key_id, LeaseTerms(duration), ctx.job).view(ctx.id)


@function("changes", idempotent=True, example="aws.snapshot i-0123456789abcdef0")
def snapshot(ctx: Context, instance: Name) -> Data:
    """Snapshot each of an instance's volumes as evidence, tagged with this job and its cause."""
    aws, jid = _account(ctx), ctx.job.jid or new_id()
    id = aws.instance(instance)["InstanceId"]
    cause = ctx.job.cause.event or ""
    labels = {"sentinel:job": jid, "sentinel:instance": id, "sentinel:cause": cause}
    tags = [{"Key": key, "Value": value} for key, value in labels.items()]
    of_this_job = [{"Name": "tag:sentinel:job", "Values": [jid]}]
    if not (taken := aws.ec2("describe_snapshots", Filters=of_this_job)["Snapshots"]):
        taken = aws.ec2(
            "create_snapshots",
            InstanceSpecification={"InstanceId": id},
            TagSpecifications=[{"ResourceType": "snapshot", "Tags": tags}],
        )["Snapshots"]
    return {"instance": id, "snapshots": {each["VolumeId"]: each["SnapshotId"] for each in taken}}
