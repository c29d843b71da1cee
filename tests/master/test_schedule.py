"""Runners on the master's own timer."""

from support.site import write


def test_a_restart_neither_adds_a_run_nor_stops_them(site):
    schedule = {
        "often": {"function": "manage.up", "seconds": 0.2},
        "daily": {"function": "manage.down", "days": 1},
        "later": {"function": "manage.status", "days": 1, "run_on_start": False},
        "each-start": {"function": "jobs.active", "cron": "@yearly", "run_on_start": True},
        "off": {"function": "manage.status", "seconds": 0.2, "enabled": False},
    }
    site.start_master(schedule=schedule)
    site.await_returns("manage.down")
    site.await_returns("jobs.active")
    site.master.kill()
    site.start_master()
    site.await_returns("jobs.active", 2)
    site.await_returns("manage.up", len(site.returns("manage.up")) + 3)
    users = [event["data"]["user"] for event in site.events("sentinel/job/*/new")]
    assert [users.count(f"schedule:{name}") for name in list(schedule)[1:]] == [1, 0, 2, 0]

    site.master.stop()
    write(site.master.folder / "master.d/it.conf", "schedule:\n  x: {function: test.pong, days: 1}")
    for command in ("check", "master"):
        said = site.cli(command, status=2)
        assert "it.conf:2: schedule: x: " in said.stdout + said.stderr
