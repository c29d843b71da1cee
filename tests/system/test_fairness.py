"""One beacon's flood does not hold up another beacon of the same minion."""

from contextlib import closing

import pytest

from sentinel.core.store.connection import scalar
from sentinel.core.store.schema import open_unmigrated

from support.site import append, failed_login, write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

NOISE, FAILED = "sentinel/beacon/*/noise/line", "sentinel/beacon/*/ssh_auth/failed"
CLEARED = "sentinel/beacon/*/noise/cleared"
ECHO = "do: {it: {local.test.echo: [tgt: '{{ origin }}', arg: [hi]]}}"


class Host:
    """A minion with two logs. Another minion is connected, so that a rate limit applies."""

    def __init__(self, site, accepted_peer, quota, **settings):
        self._noise, self._auth = (write(site.root / name, "") for name in ("noise", "auth.log"))
        tags = {"line": {"regex": r"(?P<what>\w+) (?P<n>\d+)"}, "cleared": {"regex": "cleared"}}
        beacons = {
            "noise": {"beacon_module": "log", "file": str(self._noise), "tags": tags},
            "ssh_auth": {"file": str(self._auth)},
        }
        site.start_master(minion_quota=quota)
        self._other = accepted_peer("other").connect()
        self.minion = site.minion(beacons=beacons, **settings)

    def log(self, what, count=1):
        append(self._noise, *(f"{what} {n}" for n in range(count)))

    def query(self, sql):
        with closing(open_unmigrated(self.minion.state / "store.db")) as store:
            return scalar(store, sql)

    def fail_logins(self, count):
        append(self._auth, *[failed_login("203.0.113.9")] * count)


@pytest.mark.parametrize("runs_on", ["master", "minion"])
def test_an_attack_is_answered_while_a_flood_fills_the_quota_and_the_spool(
    site, accepted_peer, runs_on
):
    count = "count: {at_least: 5, within: 1m}"
    site.rule(f"name: ssh\nmatch: {FAILED}\nruns_on: {runs_on}\n{count}\n{ECHO}")
    host = Host(site, accepted_peer, {"storage": "1MiB"}, spool_size="1MiB")
    for _ in range(40):
        host.log("x" * 500, 100)
    site.await_events("sentinel/master/slowed")
    until(lambda: "the spool is full" in host.minion.log())
    host.fail_logins(5)
    site.await_returns("test.echo")
    assert len(site.events(FAILED)) == 5
    assert len(site.events(NOISE)) < 4000


@pytest.mark.parametrize("runs_on", ["master", "minion"])
def test_a_sequence_is_completed_by_a_backlog_that_was_overtaken(site, accepted_peer, runs_on):
    steps = f"[{{match: {NOISE}, where: data.what == 'probe'}}, {{match: {FAILED}}}]"
    site.rule(f"name: both\nruns_on: {runs_on}\nsequence: {{steps: {steps}, within: 1m}}\n{ECHO}")
    host = Host(site, accepted_peer, {"rate": 200, "burst": 10})
    host.log("noise", 600)
    host.log("probe")
    site.await_events("sentinel/master/slowed")
    host.fail_logins(1)
    site.await_returns("test.echo")
    assert len(site.events("sentinel/rule/both/fired")) == 1
    assert site.events("*/rule/unconfirmed") == []
    numbers = [int(each["data"]["n"]) for each in site.await_events(NOISE, 601)]
    assert numbers == [*range(600), 0]


@pytest.mark.parametrize("runs_on", ["master", "minion"])
def test_a_count_does_not_overtake_its_reset(site, accepted_peer, runs_on):
    count = f"count: {{at_least: 3, within: 1m, reset: {{match: {CLEARED}}}}}"
    site.rule(f"name: ssh\nmatch: {FAILED}\nruns_on: {runs_on}\n{count}\n{ECHO}")
    host = Host(site, accepted_peer, {"rate": 200, "burst": 10})
    host.fail_logins(2)
    site.await_events(FAILED, 2)
    host.log("noise", 400)
    host.log("cleared")
    until(lambda: host.query("SELECT lines_read FROM beacons WHERE name = 'noise'") == 401)
    host.fail_logins(2)
    last = site.await_events(FAILED, 4)[-1]["id"]
    until(lambda: site.ask("explain", id=last)[0]["judged"])
    assert site.events(CLEARED)
    assert site.events("sentinel/rule/ssh/fired") == []


def test_a_commands_return_overtakes_a_backlog_of_urgent_records(site, accepted_peer):
    site.rule(
        f"name: each\nmatch: {NOISE}\n{ECHO.replace('hi', repr('{{ data.n }}' + 'x' * 2000))}"
    )
    host = Host(site, accepted_peer, {"storage": "400KiB"})
    host.log("noise", 500)
    assert site.await_events("sentinel/master/slowed")[0]["data"]["lane"] == "urgent"
    until(lambda: host.query("SELECT COUNT(finished) FROM inbox") > 500)
    assert site.run("web1", "test.ping")["web1"]["return"] is True
    assert len(site.returns("test.echo")) < 500
