"""Quarantined instances and disabled access keys, on AWS as moto serves it."""

from faults.work.proxy_leases import ProxyLeases
from support.aws import Account


class Cloud(ProxyLeases):
    def __init__(self, world):
        self._inside = world.site.machine.inside
        with self._inside():
            self._aws = aws = Account(world.stack)
            self._groups = sorted(map(aws.group, ("web", "ssh")))
            subnet = aws.ec2.describe_subnets()["Subnets"][0]["SubnetId"]
            interface = {"DeviceIndex": 0, "SubnetId": subnet, "Groups": self._groups}
            self._subjects = {"aws.quarantine": [], "aws.disable_key": []}
            for user in "abc":
                made = aws.ec2.run_instances(
                    ImageId=aws.image, MinCount=1, MaxCount=1, NetworkInterfaces=[interface]
                )
                self._subjects["aws.quarantine"].append(made["Instances"][0]["InstanceId"])
                aws.iam.create_user(UserName=user)
                key = aws.iam.create_access_key(UserName=user)["AccessKey"]
                self._subjects["aws.disable_key"].append(key["AccessKeyId"])
        proxies = {"cloud": aws.settings | {"master_address": world.addresses[0]}}
        long_term = {function: subjects[0] for function, subjects in self._subjects.items()}
        super().__init__(world, "cloud", proxies, long_term)

    def subject(self, function, rng):
        return rng.choice(self._subjects[function][1:])

    def touched(self):
        aws, found = self._aws, {}
        with self._inside():
            for id in self._subjects["aws.quarantine"]:
                if (groups := aws.groups(id)[0]) != self._groups:
                    found[id] = len(groups) == 1 and groups[0] not in self._groups
            for user in "abc":
                (key,) = aws.iam.list_access_keys(UserName=user)["AccessKeyMetadata"]
                if key["Status"] != "Active":
                    found[key["AccessKeyId"]] = True
        return found
