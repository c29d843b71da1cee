"""The minion's socket, against a peer that hangs up at any moment."""

import os
import random
import socket
import threading
from contextlib import closing, suppress

from sentinel.bus import wire
from sentinel.bus.keys import CurveKey
from sentinel.bus.link import Disconnected, Link
from sentinel.core.wakeup import Wakeup


def test_a_link_cut_during_its_handshake_can_always_be_closed(machine, cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 4506)))
    wakeup, key, closed = cleanup.enter_context(closing(Wakeup())), CurveKey(os.urandom(32)), []

    def hang_up():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    connection.recv(100)

    def dial():
        chance = random.Random(1)
        for number in range(1000):
            link = Link("127.0.0.1", 4506, key, key.public, 0.5, wakeup)
            with closing(link), suppress(Disconnected):
                link.send(wire.Hello(wire.VERSION, 0.5))
                while chance.random() < 0.9:
                    link.receive()
            closed.append(number)

    threading.Thread(target=hang_up, daemon=True).start()
    (dialler := threading.Thread(target=dial, daemon=True)).start()
    dialler.join(60)
    listener.shutdown(socket.SHUT_RDWR)
    assert len(closed) == 1000
