"""The master's socket, with a real minion's link."""

import logging
import os
from contextlib import closing

from sentinel.bus import wire
from sentinel.bus.keys import CurveKey
from sentinel.bus.link import Link
from sentinel.bus.server import BusServer
from sentinel.core.wakeup import Wakeup

from support.waiting import until


def test_a_minion_that_left_before_a_send_is_no_warning(machine, cleanup, caplog):
    caplog.set_level(logging.INFO, "sentinel.bus.server")
    wakeup, key = cleanup.enter_context(closing(Wakeup())), CurveKey(os.urandom(32))
    server = BusServer("127.0.0.1", 4506, key, lambda _: "web1", lambda *_: None)
    cleanup.callback(server.close)
    with closing(Link("127.0.0.1", 4506, key, key.public, 30, wakeup)) as link:
        link.send(wire.Hello(wire.VERSION, 30))
        session = until(lambda: server.step() or server.sessions.get("web1"))

    def send_fails():
        """With no step, the server has not yet seen the connection end."""
        server._router.poll(0)
        server._transmit(session, b"x")
        return not session.open

    until(send_fails, step=0.5)
    assert caplog.record_tuples[-1][1:] == (logging.INFO, "web1 is disconnected: it hung up")
