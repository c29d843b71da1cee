"""A minion's beacons and jobs in the test's own process, on the real kernel and a real store."""

import itertools
import threading
from contextlib import contextmanager
from functools import partial
from unittest import mock

import msgspec
import yaml

from sentinel.beacons import own_writes
from sentinel.beacons.own_writes import WriteLocks
from sentinel.beacons.supervisor import BeaconSupervisor
from sentinel.core.config.loader import load_minion
from sentinel.core.spool_streams import all_counts
from sentinel.core.store.connection import scalar
from sentinel.minion.context import MinionContext
from sentinel.minion.services import MinionServices
from sentinel.model.records import EventRecord
from sentinel.plugin.context import JobInfo

from support.site import write
from support.waiting import until

_decode = msgspec.msgpack.Decoder(EventRecord).decode


class Watcher:
    """Runs beacons, and collects their events. `files` is an empty folder for them to watch."""

    def __init__(self, folder):
        self.folder, self.files = folder / "minion", folder / "files"
        self.files.mkdir()
        write(self.folder / "minion", "id: web1\nfile_client: local\n")
        self.services = MinionServices(load_minion(self.folder))
        self.context = MinionContext(self.services, JobInfo())
        self.host, self.call = self.context.host, self.context.call
        self._beacons, self._read, self._marker_numbers = None, {}, itertools.count()
        self._unseen, self.notices = [], []

    def start(self, **beacons):
        """Starts or restarts the beacons, with these settings if any are given."""
        if beacons:
            write(self.folder / "beacons.d/it.yaml", yaml.safe_dump({"beacons": beacons}))
        self.stop()
        self._beacons = BeaconSupervisor(
            self.services.store, self.services.spool, "web1", self.folder
        )
        self._beacons.load()
        return self

    def integrity(self, *paths, **options):
        """Starts the integrity beacon on these paths, or on `files`."""
        return self.start(integrity={"paths": list(map(str, paths or [self.files])), **options})

    def stop(self):
        if self._beacons:
            self._beacons.stop()

    def close(self):
        self.stop()
        self.services.store.close()

    @contextmanager
    def blocked(self):
        """Blocks the beacon where it checks whether Sentinel itself wrote a file."""
        turns, refused = WriteLocks(self.services.config.paths.state), threading.Event()
        try_lock = own_writes._try_lock
        with (
            turns.writing(),
            mock.patch.object(own_writes, "_try_lock", lambda *a: try_lock(*a) or refused.set()),
        ):
            turns.signal()
            assert refused.wait(30)
            yield

    def _catch_up(self):
        self._beacons.reload_if_changed()
        for stream in sorted(all_counts(self.services.store)):
            records = self._unseen if stream.lane == "events" else self.notices
            read = partial(self.services.spool.read, stream.lane)
            while outgoing := read(self._read.get(stream, stream.start)):
                self._read[stream] = outgoing.last.seq
                records.extend(map(_decode, outgoing.records))

    def take(self, count=1):
        """Waits for the next `count` events, and returns them."""
        until(lambda: self._catch_up() or len(self._unseen) >= count, step=0.005)
        taken, self._unseen = self._unseen[:count], self._unseen[count:]
        return taken

    def change(self):
        """Returns the data of the next event."""
        return self.take()[0].data

    def rest(self):
        """Returns all events that are still to come. To know when they end, it makes a folder and
        waits for that event."""
        (marker := self.files / f"fence{next(self._marker_numbers)}").mkdir()
        events = []
        while (event := self.take()[0]).data["path"] != str(marker):
            events.append(event)
        return events

    def summary(self):
        """Like `rest`, with each event as who made the change, its kind, and its path
        in `files`."""
        return [
            (
                "other" if "/beacon/" in event.tag[:16] else event.tag.rpartition("/")[2],
                event.data.get("change"),
                event.data["path"].removeprefix(f"{self.files}/"),
            )
            for event in self.rest()
        ]

    def await_notices(self, ending, count=1):
        """Waits for `count` urgent events whose tags end so, and returns their data."""

        def enough():
            self._catch_up()
            found = [record.data for record in self.notices if record.tag.endswith(ending)]
            return found if len(found) >= count else None

        return until(enough, step=0.01)

    def problem(self, name):
        return scalar(self.services.store, "SELECT problem FROM beacons WHERE name = ?", name)
