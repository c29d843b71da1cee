"""A report that a restored minion sends again does not replace a later one."""

import time

from sentinel.control import exemption_records
from sentinel.control.eventlog import log
from sentinel.control.report_intake import store_if_report
from sentinel.model.drills import drill_report_tag
from sentinel.model.events import Event
from sentinel.model.names import new_id


def _receive_old_new_old(store, tag, *reports):
    now = time.time()
    old, new = (Event(new_id(), tag, now, "web1", data, now) for data in reports)
    for event in (old, new, old):
        with store.transaction() as tx:
            store_if_report(tx, event)
            log.append(tx, event)


def test_a_failed_drill_stays_failed(store):
    reports = [{"results": [{"name": "x", "attack": [], "passed": each}]} for each in (True, False)]
    _receive_old_new_old(store, drill_report_tag("web1"), *reports)
    assert store.query("SELECT passed FROM drill_results") == [(0,)]


def test_an_exemption_that_was_ended_stays_ended(store):
    exemption = {"kind": "firewall", "subject": "203.0.113.9", "seconds": 600}
    reports = [{"exemptions": [exemption]}, {"exemptions": [], "replaces": True}]
    _receive_old_new_old(store, exemption_records.report_tag("web1"), *reports)
    assert exemption_records.page(store, None, set(), "", 10) == []
