"""Containment on AWS while its reads lag behind its writes."""

import copy
import os
import random
from types import SimpleNamespace

import pytest

from sentinel.core.config.settings import MasterSettings
from sentinel.host.containment.proxy_enforcers import ProxyEnforcers
from sentinel.host.proxies.types import aws as proxy

from support.aws import Account
from support.waiting import until


class LaggingAws(proxy.Aws):
    """Asks moto, but may answer a read as it was answered at some earlier time."""

    watch_interval = 0

    def __init__(self, account):
        given = {key: value for key, value in account.settings.items() if key != "type"}
        settings = proxy.Settings(**given, master_address="10.0.1.1")
        super().__init__("prod", settings, SimpleNamespace(settings=MasterSettings()))
        #: Chooses among a read's answers so far, the oldest first.
        self.choose = lambda answers: answers[-1]
        self._answers = {}

    def catch_up(self):
        self._answers.clear()

    def service(self, name):
        real = super().service(name)

        def call(operation, **arguments):
            answer = real.call(operation, **arguments)
            if not operation.startswith(("describe", "list")):
                return answer
            answers = self._answers.setdefault(repr((operation, arguments)), [])
            answers.append(answer)
            return copy.deepcopy(self.choose(answers))

        return SimpleNamespace(call=call, session=real.session)


def contain(enforcer, subject):
    enforcer.enforce([subject], SimpleNamespace(of=lambda subjects: dict.fromkeys(subjects, 60)))


@pytest.fixture
def cloud(machine, cleanup, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    account = Account(cleanup)
    own = account.group("web")
    subnet = account.ec2.describe_subnets()["Subnets"][0]["SubnetId"]
    interface = {"DeviceIndex": 0, "SubnetId": subnet, "Groups": [own]}
    made = account.ec2.run_instances(
        ImageId=account.image, MinCount=1, MaxCount=1, NetworkInterfaces=[interface]
    )
    aws, folder = LaggingAws(account), tmp_path / "undo"
    folder.mkdir()
    enforcers = ProxyEnforcers(aws, lambda _: None, folder, lambda: None)
    id = made["Instances"][0]["InstanceId"]

    def let_time_pass():
        aws.catch_up()
        for record in folder.iterdir():
            os.utime(record, (0, 0))

    return SimpleNamespace(**locals(), quarantine=enforcers["quarantine"])


def test_a_quarantine_is_undone_whichever_earlier_answers_its_reads_get(cloud):
    quarantine, id, before = cloud.quarantine, cloud.id, [[cloud.own]]
    contain(quarantine, id)
    quarantine.rebuild({})
    for choose in (lambda answers: answers[0], random.Random(1).choice):
        cloud.aws.catch_up()
        cloud.aws.choose = choose
        for _ in range(4):
            contain(quarantine, id)
            assert cloud.account.groups(id) != before
            quarantine.rebuild({})
            assert cloud.account.groups(id) == before
    cloud.let_time_pass()
    assert not quarantine.drift({}) and not cloud.enforcers.with_undo_records()


def test_a_new_group_that_shows_late_gets_its_rules_and_is_used(cloud):
    cloud.aws.choose = lambda answers: answers[max(0, len(answers) - 2)]
    contain(cloud.quarantine, cloud.id)
    ((group,),) = cloud.account.groups(cloud.id)
    (rules,) = cloud.account.ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"]
    assert sorted(each["FromPort"] for each in rules["IpPermissionsEgress"]) == [4505, 4506]


def test_an_undo_that_a_stale_read_made_skip_is_done_later(cloud):
    ec2, id, quarantine = cloud.account.ec2, cloud.id, cloud.quarantine
    contain(quarantine, id)
    (interface,) = ec2.describe_network_interfaces()["NetworkInterfaces"]
    ids = {"NetworkInterfaceId": interface["NetworkInterfaceId"]}
    ec2.modify_network_interface_attribute(**ids, Groups=[cloud.account.group("other")])
    filters = [{"Name": "network-interface-id", "Values": list(ids.values())}]
    cloud.aws.ec2("describe_network_interfaces", Filters=filters)
    quarantine.rebuild({id: 60})

    cloud.aws.choose = lambda answers: answers[0]
    quarantine.rebuild({})
    assert cloud.account.groups(id) != [[cloud.own]]
    assert cloud.enforcers.with_undo_records() == {"quarantine"}
    cloud.let_time_pass()
    assert quarantine.drift({})
    quarantine.rebuild({})
    assert cloud.account.groups(id) == [[cloud.own]]


def test_an_interface_attached_during_a_quarantine_is_quarantined_and_restored(cloud):
    ec2, id, other = cloud.account.ec2, cloud.id, cloud.account.group("other")
    contain(cloud.quarantine, id)
    made = ec2.create_network_interface(SubnetId=cloud.subnet, Groups=[other])["NetworkInterface"]
    ids = {"NetworkInterfaceId": made["NetworkInterfaceId"], "InstanceId": id}
    ec2.attach_network_interface(**ids, DeviceIndex=1)
    assert cloud.quarantine.drift({id: 60})
    cloud.quarantine.rebuild({id: 60})
    first, second = cloud.account.groups(id)
    assert first == second != [other]
    cloud.quarantine.rebuild({})
    assert cloud.account.groups(id) == [[cloud.own], [other]]


@pytest.mark.backend("sqlite")
def test_a_proxy_taken_out_of_the_settings_with_a_lease_is_a_health_problem(site, cloud):
    proxies = {"prod": cloud.account.settings | {"master_address": "10.0.1.1"}}
    site.start_master(proxies=proxies).await_minion("prod")
    assert site.run("prod", "aws.quarantine", cloud.id, "1h")["prod"]["status"] == "ok"
    site.master.stop()
    site.start_master(proxies={})
    (found,) = until(lambda: site.ask("status")[0]["problems"])
    assert "the proxy prod is no longer in the settings" in found["reason"]


def test_a_key_is_disabled_and_enabled_again_whatever_its_reads_show(cloud):
    iam, keys = cloud.account.iam, cloud.enforcers["access_key"]
    iam.create_user(UserName="deploy")
    key = iam.create_access_key(UserName="deploy")["AccessKey"]["AccessKeyId"]

    def status():
        return iam.list_access_keys(UserName="deploy")["AccessKeyMetadata"][0]["Status"]

    for stale in (0, 1, 0):
        contain(keys, key)
        assert status() == "Inactive"
        keys.drift({key: 60})
        cloud.aws.choose = lambda answers, stale=stale: answers[stale]
        keys.rebuild({})
        assert status() == "Active"
