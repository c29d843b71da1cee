"""The file forwarder leaves out of a repeated batch only what the file has."""

import json

from sentinel.master.forwarders.sinks.file import Settings, Sink
from sentinel.model.events import master_event
from sentinel.plugin.forwarders import Item


def test_events_before_the_files_last_line_are_written_unless_it_has_them(tmp_path):
    path, events = tmp_path / "events", {tag: master_event(tag, {}) for tag in "abcd"}

    def send_after_restart(tags):
        sink = Sink(Settings(path=str(path)))
        batch = [events[tag] for tag in tags]
        sink.send([Item(event=each, payload=sink.encode(each, each.view())) for each in batch])
        return "".join(json.loads(line)["tag"] for line in path.read_text().splitlines())

    assert send_after_restart("ab") == "ab"
    assert send_after_restart("abc") == "abc"
    assert send_after_restart("dc") == "abcdc"
