"""A drill leaves no open incident, and is no hit in a replay."""

import pytest

from sentinel.master.incidents.past_drills import close_past_drills

from support.incidents import Scene

RULE = """
    name: own
    match: "*/disk/full"
    drill: true
    do: {it: {runner.ticket.open: [title: Full]}}
    """


@pytest.fixture
def scene(store, tmp_path):
    return Scene(store, tmp_path, RULE, "incident_window: 1h")


def test_a_drills_incident_and_ticket_are_closed_unless_a_person_has_handled_it(scene, store):
    scene.see("web1", "disk/full", {}, {"drill": True}, {"drill": True})
    scene.one("incident.assign", id=scene.incidents()[1]["id"])
    with store.transaction() as tx:
        tx.execute("UPDATE incidents SET last = last - 3601")
    scene.see("web1", "disk/full", {"drill": True})
    close_past_drills(store, scene.submitter)
    scene.write_alerts()
    assert [each["status"] for each in scene.incidents()] == ["open", "open", "closed", "open"]
    assert len(scene.open_tickets()) == 3


@pytest.mark.backend("sqlite")
def test_a_replay_leaves_drills_out(scene):
    scene.see("web1", "disk/full", {}, {"drill": True})
    assert scene.one("rule.replay", name="own")["counts"] == {"runner.ticket.open": 1}
