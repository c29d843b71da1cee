"""A download that is not whole says so."""

import hashlib
import time
from contextlib import closing

import pytest
import requests

from sentinel.control import evidence_store
from sentinel.core.config.loader import load_master
from sentinel.core.store.location import open_master_store
from sentinel.master.api.streams import MAX_EXPORTED
from sentinel.model.evidence import PIECE_BYTES, EvidenceMetadata, evidence_id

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


@pytest.mark.backend("sqlite")
def test_an_archive_that_is_cut_off_is_a_failed_download(site):
    content = bytes(32 << 20)
    meta = EvidenceMetadata(hashlib.sha256(content).hexdigest(), len(content), time.time())
    with closing(open_master_store(load_master(site.master.folder))) as store:
        for at in range(0, len(content), PIECE_BYTES):
            evidence_store.receive(store, "web1", meta, at, content[at : at + PIECE_BYTES], 1 << 30)
    headers = {"Authorization": f"Bearer {new_token(site.start_master(api=API), 'admin')}"}
    url = f"{URL}/api/v1/evidence/{evidence_id('web1', meta.sha256)}"
    assert requests.get(url, headers=headers, timeout=60).content == content

    unread = requests.get(url, headers=headers, timeout=60, stream=True)
    site.cli("token", "revoke", "admin")
    time.sleep(1.1)
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        list(unread.iter_content(PIECE_BYTES))
