"""What only a separate database can do: go away, lose an answer, be wrong, be moved into."""

import socket
import threading
from contextlib import closing, suppress

import pytest

from support.peers import event
from support.postgres import Postgres
from support.site import append, failed_login
from support.waiting import until

pytestmark = [pytest.mark.backend("postgres"), pytest.mark.empty_database]

FAILED = "sentinel/beacon/web1/ssh_auth/failed"
RULE = f"""
    name: five
    match: {FAILED}
    count: {{at_least: 5, within: 1h, by: [data.source]}}
    do: {{it: {{local.firewall.block: [{{tgt: web1}}, {{arg: ["{{{{ data.source }}}}", 1h]}}]}}}}
    """


@pytest.fixture
def own_server(cleanup):
    return cleanup.enter_context(closing(Postgres())).start()


@pytest.fixture
def log(tmp_path):
    append(tmp_path / "auth.log", "start")
    return tmp_path / "auth.log"


def watching(site, log):
    return site.minion(beacons={"ssh_auth": {"file": str(log)}})


def ports(site, count):
    return [event["data"]["port"] for event in site.await_events(FAILED, count)]


def test_while_the_database_is_away_minions_spool_and_then_all_goes_on(site, own_server, log):
    site.rule(RULE)
    site.start_master(store=own_server.url(own_server.create()))
    minion = watching(site, log)
    append(log, *(failed_login("203.0.113.9", port) for port in range(1, 3)))
    ports(site, 2)
    own_server.stop()
    append(log, *(failed_login("203.0.113.9", port) for port in range(3, 6)))
    assert "PostgreSQL at" in site.cli("event", "fire", "x", status=1).stderr
    until(lambda: "intake: PostgreSQL at" in site.master.log())
    own_server.start()
    assert ports(site, 5) == [1, 2, 3, 4, 5]
    until(lambda: site.ask("lease.list"))
    assert (site.events("x"), minion.log().count("connected to master")) == ([], 1)


def test_nothing_is_acknowledged_while_the_database_is_away(site, own_server, accepted_peer):
    site.start_master(store=own_server.url(own_server.create()))
    peer = accepted_peer("web1").connect()
    own_server.stop()
    peer.post(event("held"))
    until(lambda: "intake: PostgreSQL at" in site.master.log())
    assert not peer.socket.poll(0)
    own_server.start()
    assert peer.socket.poll(30_000)
    assert len(site.events("held")) == 1


def test_a_master_waits_for_its_database_and_can_be_stopped_meanwhile(site, own_server):
    site.master.configure(store=own_server.url(own_server.create()))
    own_server.stop()
    for starts in (1, 2):
        site.master.start()
        until(lambda starts=starts: site.master.log().count("waiting for it") == starts)
        if starts == 1:
            site.master.stop()
    own_server.start()
    until(site.is_up)


class AnswerEater:
    """Stands between a master and the real server, and hangs up after chosen commits."""

    def __init__(self, server, folder):
        self.target, self.trigger, self.eaten = f"{server.folder}/.s.PGSQL.5432", None, 0
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{folder}/.s.PGSQL.5432")
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                server.connect(self.target)
                state = {"marked": False, "doomed": False}
                for relay in (self._upwards, self._downwards):
                    threading.Thread(
                        target=relay, args=(client, server, state), daemon=True
                    ).start()

    def _upwards(self, client, server, state):
        with suppress(OSError):
            while chunk := client.recv(1 << 16):
                if self.trigger and self.trigger in chunk:
                    state["marked"], self.trigger = True, None
                state["doomed"] = state["marked"] and b"COMMIT\0" in chunk
                server.sendall(chunk)

    def _downwards(self, client, server, state):
        with suppress(OSError), client, server:
            while chunk := server.recv(1 << 16):
                if not state["doomed"]:
                    client.sendall(chunk)
                elif b"COMMIT\0" in chunk:
                    self.eaten += 1
                    client.shutdown(socket.SHUT_RDWR)
                    return

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture
def eater(site, postgres, database, cleanup):
    (folder := postgres.folder / database).mkdir()
    eater = cleanup.enter_context(closing(AnswerEater(postgres, folder)))
    site.start_master(store=f"postgresql://admin@/{database}?host={folder}")
    return eater


def test_a_commit_whose_answer_is_lost_counts_once(site, eater):
    site.rule("""
        name: pairs
        match: half
        count: {at_least: 2, within: 1h}
        do: {it: {runner.ticket.open: [{title: "{{ data.n }}"}]}}
        """)
    until(lambda: site.ask("rule.list"))
    for n in range(1, 5):
        # Only the reactor's transaction sends a window.
        eater.trigger = rb"\"sightings\"" if n % 2 else rb"\"fired\""
        site.fire("half", {"n": n})
        until(lambda n=n: eater.eaten == n)
        until(lambda n=n: len(site.returns("ticket.open")) >= n // 2)
    tickets = site.await_events("sentinel/ticket/*/opened", 2)
    assert [ticket["data"]["title"] for ticket in tickets] == ["2", "4"]


def test_a_key_deleted_by_a_commit_whose_answer_is_lost_is_out(site, eater, accepted_peer):
    peer = accepted_peer("web1").connect()
    eater.trigger = b"DELETE FROM keys"
    site.cli("key", "-y", "-d", "web1", status=1)
    assert peer.is_cut_off()


def test_a_database_put_back_under_a_running_master_is_filled_again(site, postgres, database, log):
    watching(site.start_master(), log)
    site.master.stop()
    until(lambda: not postgres.sql(f"SELECT 1 FROM pg_stat_activity WHERE datname = '{database}'"))
    copy = postgres.create(like=database)
    site.start_master()
    append(log, *(failed_login("203.0.113.9", port) for port in range(1, 4)))
    ports(site, 3)
    postgres.drop(database)
    postgres.sql(f"ALTER DATABASE {copy} RENAME TO {database}")
    until(lambda: site.master.log().count("the master listens") == 3)
    until(site.is_up)
    assert "has gone back to an earlier state" in site.master.log()
    assert ports(site, 3) == [1, 2, 3]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://admin:s3cret@/absent?host={folder}", '"absent" does not exist'),
        ("postgresql://nobody:s3cret@/postgres?host={folder}", '"nobody" does not exist'),
        ("postgresql://admin:s3cret%zz@localhost/x", "cannot be read"),
        ("mysql://admin:s3cret@localhost/x", "master:1: store: expected sqlite"),
    ],
)
def test_wrong_settings_end_the_master_and_never_show_the_password(site, postgres, url, words):
    site.master.configure(store=url.format(folder=postgres.folder))
    said = site.cli("master", status=2).stderr
    assert words in said
    assert "s3cret" not in said


def test_a_migrated_store_keeps_everything_and_minions_reconnect(site, store_url, log, receiver):
    def everything():
        return site.events(FAILED), site.list_keys(), site.ask("lease.list")

    site.rule(RULE)
    site.start_master(store="sqlite", tickets=receiver.settings)
    watching(site, log)
    append(
        log,
        *[failed_login("203.0.113.9")] * 5,
        *[failed_login("203.0.113.10", user="caf\udce9\0")] * 3,
    )
    until(lambda: len(site.events(FAILED)) == 8 and site.ask("lease.list"))
    ticket = site.json("run", "ticket.open", "before", "key=k")
    assert (
        "the master is running" in site.cli("store", "migrate", "--to", store_url, status=2).stderr
    )

    for step, destination in enumerate((store_url, "sqlite"), 1):
        before = everything()
        site.master.stop()
        append(log, failed_login("203.0.113.10"))
        moved = site.json("store", "migrate", "--to", destination)
        assert moved["rows"]["windows"] == 2
        assert (site.master.state / "store.db").exists() == (destination == "sqlite")
        site.start_master().await_minion("web1")
        site.await_events(FAILED, 8 + step)
        events, keys, leases = everything()
        assert (events[:-1], keys, leases[:1]) == before
        assert site.json("run", "ticket.open", "again", "key=k") == ticket | {"new": False}
        site.await_events("sentinel/ticket/*/delivered", 2)

    # Three failures before the move, and one after each, make five.
    until(lambda: len(site.ask("lease.list")) == 2)
    site.cli("lease", "release", "203.0.113.9")
    assert len(site.events("sentinel/rule/five/fired")) == 2
    # The second repeat says just what the first did, so it is not sent.
    site.await_events("sentinel/ticket/*/skipped")
    assert [each["action"] for each in receiver.tickets] == ["open", "repeat"]


def test_no_setting_makes_a_master_forget_its_fleet(site, store_url, postgres):
    site.start_master(store="sqlite").fire("kept")
    site.master.stop()
    site.master.configure(store=store_url)
    assert "run `sentinel store migrate`" in site.cli("master", status=2).stderr

    site.cli("store", "migrate")
    # As if it had been cut off just before its last step.
    (site.master.state / "store.db.migrated").rename(site.master.state / "store.db")
    site.cli("store", "migrate")
    assert "migrated already" in site.cli("store", "migrate", status=2).stderr
    site.master.configure(store="sqlite")
    assert "was moved to PostgreSQL" in site.cli("master", status=2).stderr

    (site.master.state / "store.db.migrated").unlink()
    site.start_master().fire("other")
    site.master.stop()
    assert "holds other data" in site.cli("store", "migrate", "--to", store_url, status=2).stderr
    site.start_master(store=store_url)
    assert (len(site.events("kept")), site.events("other")) == (1, [])
