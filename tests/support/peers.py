"""A minion that speaks the real protocol by hand, so that tests can send anything."""

import os
import time

import msgspec
import zmq
from zmq.utils.monitor import recv_monitor_message

from sentinel.bus import wire
from sentinel.bus.enrolment import enrol
from sentinel.bus.keys import CurveKey
from sentinel.model.names import new_id
from sentinel.model.records import EventRecord, SpoolPosition

ENROLMENT = ("127.0.0.1", 4505)


def event(tag, data=None, when=None):
    return EventRecord(new_id(), tag, data or {}, when or time.time())


class Peer:
    """The test's end of a minion's connection to the master on loopback."""

    def __init__(self, context, name):
        self.context, self.name = context, name
        self.key = CurveKey(os.urandom(32))
        self.seq = 0
        self.jobs = []
        #: They stay open, since an event for a closed monitor blocks ZeroMQ's thread for good.
        self._monitors = []

    def enrol(self):
        answer, self.master_key = enrol(ENROLMENT, self.name, self.key, lambda identity: None)
        return answer

    def dial(self, routing_id=None, curve=True):
        """Opens the connection, and sends nothing."""
        self.socket = socket = self.context.socket(zmq.DEALER)
        if curve:
            socket.curve_publickey, socket.curve_secretkey = self.key.public, self.key.secret
            socket.curve_serverkey = self.master_key
        if routing_id:
            socket.routing_id = routing_id
        socket.linger = 0
        socket.reconnect_ivl, socket.rcvtimeo, socket.sndtimeo = -1, 30_000, 5000
        self.monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._monitors.append(self.monitor)
        socket.connect("tcp://127.0.0.1:4506")
        return self

    def connect(self, **options):
        """Opens the connection, says Hello, and waits for the Welcome."""
        self.dial(**options).send(wire.Hello(wire.VERSION, 60))
        self.welcome = self.expect(wire.Welcome)
        return self

    def send(self, message):
        self.socket.send(msgspec.msgpack.encode(message))

    def expect(self, kind):
        """Waits for a message of this kind, and returns it."""
        return self.until(kind)[-1]

    def until(self, kind):
        """Returns all messages up to and including the next of this kind."""
        messages = []
        while True:
            message = msgspec.msgpack.decode(self.socket.recv(), type=wire.FromMaster)
            if isinstance(message, wire.Jobs):
                self.jobs += [delivery.job for delivery in message.deliveries]
            messages.append(message)
            if isinstance(message, kind):
                return messages

    def post(self, *records, lane="events"):
        """Sends a batch of records, and does not wait."""
        self.seq += len(records)
        bodies = [r if isinstance(r, bytes) else msgspec.msgpack.encode(r) for r in records]
        self.send(wire.Batch(lane, SpoolPosition("0" * 16, self.seq), bodies))

    def report(self, *records, lane="events"):
        """Sends a batch of records, and waits until the master has stored it."""
        self.post(*records, lane=lane)
        assert self.expect(wire.Stored).seq == self.seq

    def is_cut_off(self):
        return bool(self.monitor.poll(20_000) and recv_monitor_message(self.monitor))
