"""A new minion or syndic takes nothing from a master on another host until it knows its key."""

import os
import socket

import pytest

from sentinel.bus.trust import is_local_master

from support.regions import link_of, region_of
from support.site import write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

MASTER, UNCONFIRMED = "10.0.1.1", "which nobody has confirmed"


@pytest.fixture
def remote(site, new_machine):
    site.machine.wire(host := new_machine(), [f"{MASTER}/24"], ["10.0.1.2/24"])
    site.master.configure(interface="0.0.0.0")
    return host


def test_a_remote_master_is_obeyed_once_a_person_or_a_token_names_it(site, remote):
    def new_minion(name, **settings):
        return site.new_minion(name, remote, master=MASTER, master_finger=None, **settings).start()

    finger = site.start_master().ask("key.list")[0]["master"]
    token = site.ask("key.invite", minion="*", ttl=60)[0]["token"]
    asked = new_minion("asked")
    misled = new_minion("misled", enrol_token=token[:-64] + "0" * 64)
    until(lambda: UNCONFIRMED in asked.log() and "not the one in enrol_token" in misled.log())
    write(site.master.folder / "states/secret.sls", "a: test.nop")
    assert UNCONFIRMED in asked.cli("call", "state.apply", "secret", status=None).stdout
    assert site.list_keys() == []

    assert "not the one given" in asked.cli("key", "trust-master", "ab" * 32, status=4).stderr
    assert finger in asked.cli("key", "trust-master", stdin=b"n\n", status=1).stderr
    assert site.list_keys() == []
    asked.cli("key", "trust-master", stdin=b"y\n")
    site.accept("asked")

    invited = new_minion("invited", enrol_token=token)
    site.await_minion("invited")
    invited.stop()
    invited.configure(enrol_token=None)
    invited.start()
    site.await_minion("invited")
    assert site.list_keys("misled") == []


def test_a_region_takes_nothing_from_an_unconfirmed_centre(site, remote):
    region = region_of(site, remote, "eu", ["eu-*"], MASTER)
    finger = region.master.settings.pop("syndic_finger")
    site.start_master()
    region.start_master()
    until(lambda: UNCONFIRMED in str(link_of(region)))
    assert site.list_keys() == []
    region.master.stop()
    region.start_master(syndic_finger=finger)
    site.accept_keys("eu")
    until(lambda: link_of(region)["connected"])


def test_only_a_listener_of_root_on_this_host_counts_as_local(machine, new_machine, cleanup):
    machine.wire(other := new_machine(), [f"{MASTER}/24"], ["10.0.1.2/24"])
    assert not is_local_master("127.0.0.1", 4505)
    for host in (machine, other):
        cleanup.enter_context(host.listen(4505))
    assert is_local_master("127.0.0.1", 4505) and is_local_master(MASTER, 4505)
    assert not is_local_master("10.0.1.2", 4505)
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 4605)))
    assert is_local_master("127.0.0.1", 4605)
    os.fchown(listener.fileno(), 65534, 65534)
    assert not is_local_master("127.0.0.1", 4605)
