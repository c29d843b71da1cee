"""What a minion does with a master that is not, or does not act like, its own."""

import os
import socket

import msgspec
import pytest
import zmq

from sentinel.bus import enrolment, wire
from sentinel.bus.enrolment import Enrol, EnrolmentResult, Offer
from sentinel.bus.keys import CurveKey, MasterKeys, fingerprint
from sentinel.model.jobs import Job
from sentinel.model.records import Record, ReturnRecord

from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")  # No real master runs here.


class ScriptedMaster:
    def __init__(self, keys, context):
        self.keys = keys
        self.listener = socket.create_server(("127.0.0.1", 4505))
        self.listener.settimeout(30)
        self.router = context.socket(zmq.ROUTER)
        self.router.curve_server, self.router.curve_secretkey = True, keys.transport.secret
        self.router.rcvtimeo = 30_000
        self.router.bind("tcp://127.0.0.1:4506")

    def greet(self, offered=None, signer=None):
        keys = self.keys
        with self.listener.accept()[0] as connection:
            offer = Offer(
                keys.identity, (offered or keys.transport).public, keys.endorsement, bytes(32)
            )
            connection.sendall(enrolment.frame(offer))
            if request := enrolment.unframe(connection.recv(1024), Enrol):
                proof = enrolment.verdict_proof(
                    signer or keys.transport, request.public, request.nonce, "accepted"
                )
                connection.sendall(enrolment.frame(EnrolmentResult("accepted", proof)))
        return request

    def receive(self):
        self.route, body = self.router.recv_multipart()
        return msgspec.msgpack.decode(body, type=wire.FromMinion)

    def send(self, message):
        self.router.send_multipart([self.route, msgspec.msgpack.encode(message)])

    def welcome(self):
        self.greet()
        while not isinstance(self.receive(), wire.Hello):
            pass
        self.send(wire.Welcome(wire.VERSION, {}, []))

    def run(self, job, remaining=60, minion="web1"):
        self.send(wire.Jobs(minion, [wire.Delivery(job, 0, remaining)]))

    def result(self):
        while True:
            if isinstance(message := self.receive(), wire.Batch):
                self.send(wire.Stored(message.lane, message.last.seq))
                for record in (
                    msgspec.msgpack.decode(body, type=Record) for body in message.records
                ):
                    if isinstance(record, ReturnRecord):
                        return record.result


@pytest.fixture
def master(machine, tmp_path, cleanup):
    cleanup.callback((context := zmq.Context()).destroy, linger=0)
    master = ScriptedMaster(MasterKeys(tmp_path / "keys"), context)
    cleanup.enter_context(master.listener)
    return master


@pytest.fixture
def minion(site, master):
    # With local files it opens no second connection, for questions.
    return site.new_minion(
        "web1", file_client="local", master_finger=fingerprint(master.keys.identity)
    ).start()


def test_a_transport_key_that_the_identity_did_not_sign_is_refused(master, minion):
    assert master.greet(offered=CurveKey(os.urandom(32))) is None
    until(lambda: "not signed by its identity" in minion.log())


def test_a_verdict_from_anyone_else_is_refused(master, minion):
    master.greet(signer=CurveKey(os.urandom(32)))
    until(lambda: "not made with the master's key" in minion.log())
    assert not master.router.poll(0)


def test_a_job_runs_only_once_only_in_time_and_only_on_its_target(master, minion, tmp_path):
    def job(number):
        return Job(
            str(number) * 20, "local", "cmd.run", [f"echo {number} | tee -a {tmp_path}/ledger"], {}
        )

    master.welcome()
    for _ in range(2):
        master.run(job(1))
        assert master.result().value == "1"
    master.run(job(2), remaining=-1)
    assert master.result().status == "expired"
    master.run(Job("3" * 20, "runner", "os.system", ["id"], {}))
    assert master.result().status == "invalid"
    master.run(job(4), minion="web2")
    until(lambda: "another minion's jobs" in minion.log())
    assert (tmp_path / "ledger").read_text() == "1\n"


def test_a_minion_passes_over_what_a_later_release_adds(master, minion):
    master.welcome()
    master.send({"type": "novelty"})
    job = msgspec.to_builtins(Job("1" * 20, "local", "test.ping", [], {})) | {"novelty": 1}
    deliveries = [{"job": job, "age": 0, "remaining": 60}]
    master.send({"type": "jobs", "minion": "web1", "deliveries": deliveries, "novelty": 1})
    assert master.result().value is True
    assert "'novelty' is ignored" in minion.log()


def test_a_minion_goes_on_after_a_malformed_message(master, minion):
    master.welcome()
    master.send({"type": "jobs", "deliveries": 5})
    until(lambda: "malformed" in minion.log())
    master.welcome()
    master.run(Job("1" * 20, "local", "test.ping", [], {}))
    assert master.result().value is True
