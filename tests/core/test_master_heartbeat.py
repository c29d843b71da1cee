"""The fence between masters, and how a minion chooses among them."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from sentinel.bus.dialler import as_they_answer
from sentinel.core.config.settings import MinionSettings
from sentinel.core.store.connection import Expelled, StoreError, StoreRewound
from sentinel.core.store.heartbeat import MISSED_BEATS
from sentinel.core.store.schema import counter, set_counter
from sentinel.minion.identity import master_dialler

from support.waiting import until

pytestmark = pytest.mark.backend("postgres")


@pytest.fixture
def member(open_store, cleanup):
    def join(name):
        pulse = cleanup.enter_context(closing((store := open_store()).open_heartbeat()))
        pulse.join(name)
        return store, pulse

    return join


def rounds(pulse, count):
    for _ in range(count):
        pulse.beat("me")
        yield pulse.list_live_masters()


def test_only_silence_expels(member):
    (_, one), (_, other) = member("one"), member("other")
    for number, roll in enumerate(rounds(one, 5 * MISSED_BEATS)):
        assert list(roll.others) == [other.id]
        if number % MISSED_BEATS == 0:
            other.beat("other")
    assert [name for roll in rounds(one, 3) for name in roll.expelled] == ["other"]


def test_a_master_that_is_paused_inside_a_transaction_loses_it_and_all_later_ones(member):
    (store, pulse), (paused, late) = member("one"), member("paused")
    with pytest.raises(StoreError), paused.transaction() as tx:
        set_counter(tx, "acts", 1)
        assert any(roll.expelled for roll in rounds(pulse, MISSED_BEATS + 1))
        with store.transaction() as other:
            set_counter(other, "others", 1)
    for act in (lambda: paused.transaction().__enter__(), paused.require_membership):
        with pytest.raises(Expelled):
            act()
    with pytest.raises(Expelled):
        late.beat("paused")
    store.require_membership()
    assert (counter(store, "acts"), counter(store, "others")) == (0, 1)


def test_a_master_that_has_hung_up_is_not_waited_for(member):
    (_, pulse), (store, gone) = member("one"), member("gone")
    store.close()
    gone.close()
    marks = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid::bigint = ?"
    until(lambda: not pulse._db.query(marks, gone.id))
    assert pulse.list_live_masters().expelled == ["gone"]


def test_an_idle_master_notices_a_database_that_was_put_back(member):
    store, pulse = member("one")
    list(rounds(pulse, 3))
    with store.transaction() as tx:
        tx.execute("UPDATE masters SET beats = 1")
    with pytest.raises(StoreRewound):
        pulse.beat("one")


def test_a_master_that_hangs_does_not_delay_the_next():
    released, asked = threading.Event(), []

    def ask(address):
        asked.append(address)
        if address == "down":
            raise ConnectionRefusedError
        return address != "hung" or released.wait(60)

    replies = as_they_answer(["hung", "down", "up", "spare"], ask)
    assert isinstance(next(replies)[1], ConnectionRefusedError)
    assert next(replies) == ("up", True)
    released.set()
    assert dict(replies).keys() == {"hung", "spare"}
    assert sorted(asked) == ["down", "hung", "spare", "up"]


def test_a_minion_tries_last_the_master_that_last_failed():
    def dialler(**settings):
        config = SimpleNamespace(settings=MinionSettings(**settings))
        return master_dialler(config, lambda name: [name])

    masters = dialler(master=["a", "b", "c"])
    assert masters.addresses(pytest.fail) == ["a", "b", "c"]
    masters.rank("a", works=False)
    masters.rank("c", works=True)
    assert masters.addresses(pytest.fail) == ["c", "b", "a"]
    shuffled = (dialler(master=list("abcdefgh"), random_master=True) for _ in range(50))
    assert len({each.addresses(pytest.fail)[0] for each in shuffled}) > 1
