"""What a ticket adds about the event behind it."""

import pytest

from sentinel.control.eventlog import log
from sentinel.master.tickets.summary import TicketSummary
from sentinel.model.events import master_event

ADDED = "+toor:x:0:0::/root:/bin/sh"


@pytest.mark.backend("sqlite")
def test_a_files_changed_lines_are_shown_even_if_the_rule_does_not_quote_them(store):
    context = " daemon:x:1:1:daemon:/usr/sbin:/usr/sbin/nologin\n" * 20
    diff = f"--- \n+++ \n@@ -1,21 +1,21 @@\n{context}-bob:x:1001:1001:::\n{ADDED}\n"
    event = master_event("integrity//etc/passwd", {"path": "/etc/passwd", "diff": diff})
    with store.transaction() as tx:
        log.append(tx, event)
    _, seen, _ = TicketSummary(store, event.id).lines()
    assert seen.endswith(f"integrity//etc/passwd: {ADDED} -bob:x:1001:1001:::")
