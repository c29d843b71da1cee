"""An export that is not whole says so in its last row."""

import time

import pytest
import requests

from sentinel.master.api.streams import MAX_EXPORTED

from support.api import API, URL, new_token


@pytest.mark.backend("sqlite")
def test_events_csv_says_when_it_was_cut_off(site):
    headers = {"Authorization": f"Bearer {new_token(site.start_master(api=API), 'viewer')}"}

    def export():
        return requests.get(f"{URL}/api/v1/events.csv", headers=headers, timeout=60, stream=True)

    site.fire("first")
    assert '"first"' in export().text.splitlines()[-1]

    for _ in range(MAX_EXPORTED // 1000):
        site.ask("event.fire", events=[("filler", {"text": "x" * 100})] * 1000)
    _, *rows, last = export().text.splitlines()
    assert len(rows) == MAX_EXPORTED
    assert last.startswith('"The export stops after 100,000 events.')

    # The export is larger than the sockets' buffers, so it waits for this reader.
    unread = export()
    site.cli("token", "revoke", "viewer")
    time.sleep(1.1)  # A stream's token is checked once a second.
    _, *rows, last = unread.text.splitlines()
    assert len(rows) < MAX_EXPORTED
    assert last.startswith('"The export was cut off')
