"""A slow or dead Vault delays only the requests that need it."""

import json
import threading
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest

from sentinel.bus import requests
from sentinel.bus.fileserver.roots import Roots
from sentinel.control.access.keyring import Keyring
from sentinel.core.config.loader import load_master
from sentinel.core.secrets.masking import known_secrets
from sentinel.core.workers import Workers
from sentinel.master.intake.minion_requests import (
    THREADS,
    THREADS_PER_BACKEND,
    MinionRequestHandler,
)
from sentinel.master.intake.request_lanes import Lane, Request
from sentinel.master.operations.upstream import open_fleet

from support.site import write
from support.stand_in import StandIn
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

#: By the first letters of a minion's id, the secrets in its pillar.
SECRETS = {
    "plain": [],
    "same": ["vault:slow/shared"],
    "own": ["vault:slow/{{ grains.id }}"],
    "quick": ["vault:quick/one"],
    "both": ["other:quick/one", "vault:quick/two", "other:quick/three"],
    "other": ["other:quick/one"],
}


class Vault(StandIn):
    """Holds back its answers for the paths below `slow/`."""

    def __init__(self):
        super().__init__()
        self.released, self.is_sealed = threading.Event(), False

    def answer(self, request):
        path = request.path.removeprefix("/v1/secret/data/")
        return 200, {"data": {"data": {"key": f"value of {path}"}, "metadata": {"version": 1}}}

    def take(self, request):
        reply = super().take(request)
        if "/slow/" in request.path:
            self.released.wait()
        return (503, {}) if self.is_sealed else reply

    def slow_reads(self):
        return sum("/slow/" in each.path for each in self.requests)


class Master:
    def __init__(self, folder, store, vault, workers):
        # With so short a cache, every attempt at a request finds it expired.
        backend = {"type": "vault", "url": vault.url, "token": "token", "timeout": 200}
        backend |= {"allow": {"*": ["*"]}, "cache": 0.001}
        write(folder / "master", json.dumps({"secrets": {"vault": backend, "other": backend}}))
        write(folder / "states/file.txt", "text")
        write(folder / "pillar/top.sls", json.dumps({"base": {f"{k}*": [k] for k in SECRETS}}))
        for kind, names in SECRETS.items():
            quoted = (name.replace("{{ grains.id }}", "' ~ grains.id ~ '") for name in names)
            values = (f"{{{{ salt['secret.get']('{name}#key') }}}}" for name in quoted)
            write(folder / f"pillar/{kind}.sls", f"values: [{', '.join(values)}]")
        config, self.answers = load_master(folder), {}
        fleet = open_fleet(config, store, Keyring(store, 10))
        self.handler = MinionRequestHandler(store, fleet, Roots(config.served_roots()), config)
        self.handler.start(
            workers, lambda session, answer: self.answers.update({session.minion: answer})
        )

    def send(self, minion, request=None):
        session = SimpleNamespace(minion=minion, open=True)
        self.handler.deliver(session, request or requests.GetPillar())

    def answer(self, minion):
        until(lambda: minion in self.answers)
        return msgspec.msgpack.decode(self.answers.pop(minion).result())

    def ask(self, minion, request=None):
        self.send(minion, request)
        return self.answer(minion)


@pytest.fixture
def workers(cleanup):
    cleanup.callback((workers := Workers()).stop)
    return workers


@pytest.fixture
def vault(cleanup):
    vault = cleanup.enter_context(closing(Vault()))
    cleanup.callback(vault.released.set)
    cleanup.callback(known_secrets.cache_clear)
    return vault


@pytest.fixture
def master(tmp_path, store, vault, workers):
    return Master(tmp_path / "master", store, vault, workers)


def test_minions_that_need_one_slow_secret_share_a_look_up_and_delay_no_others(master, vault):
    for number in range(30):
        master.send(f"same{number}")
    for number in range(3):
        master.send(f"own{number}")
    until(lambda: vault.slow_reads() == 4)
    assert master.ask("quick1") == {"values": ["value of quick/one"]}
    assert master.ask("both1")["values"] == [f"value of quick/{n}" for n in ("one", "two", "three")]
    assert master.ask("same0", requests.GetFile("file.txt", "base", 0))["content"] == b"text"
    assert not master.answers and vault.slow_reads() == 4
    vault.released.set()
    assert {master.answer(f"same{n}")["values"][0] for n in range(30)} == {"value of slow/shared"}
    assert master.answer("own2") == {"values": ["value of slow/own2"]}


def test_a_dead_vault_takes_few_threads_however_many_minions_ask(master, vault):
    for number in range(1000):
        master.send(f"own{number}", requests.GetSecret(f"vault:slow/{number}"))
    until(lambda: vault.slow_reads() == THREADS_PER_BACKEND)
    assert master.ask("plain1") == {"values": []}
    assert master.ask("other1") == {"values": ["value of quick/one"]}
    assert master.ask("plain1", requests.GetMine("*", "glob", "name")) == {}
    assert master.ask("plain1", requests.ListFolder("", "base", False)) == ["file.txt"]
    threads = Counter(each.name for each in threading.enumerate())
    assert threads["requests: secrets of vault"] == THREADS_PER_BACKEND
    assert threads["requests: files"] <= THREADS

    vault.is_sealed = True
    vault.released.set()
    until(lambda: len(master.answers) == 1000)
    assert all("is not available" in each.message for each in master.answers.values())
    assert vault.slow_reads() < 100


def test_minions_take_turns_and_closed_connections_leave_nothing_queued(workers):
    answered, may_go_on = [], threading.Event()

    def answer(request):
        answered.append(request.message)
        may_go_on.wait()

    def add(minion, message):
        lane.add(Request(session := SimpleNamespace(minion=minion, open=True), message, {}))
        return session

    lane = Lane("test", 2, workers, answer)
    for number in range(3):
        add("greedy", f"greedy {number}")
    add("web1", "web1")
    until(lambda: sorted(answered) == ["greedy 0", "web1"])
    for _ in range(1000):
        add("restless", "dropped").open = False
    assert len(lane._waiting._by_minion["restless"]) == 1
    may_go_on.set()
    until(lambda: answered[2:] == ["greedy 1", "greedy 2"])
