"""One user's share of the API, and the pages of its lists."""

from contextlib import ExitStack
from typing import get_origin

import pytest

from sentinel.master.api.routes import ROUTES
from sentinel.master.api.streams import MAX_STREAMS_OF_A_USER

from support.api import API, Caller, new_token
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")


def test_every_list_has_a_limit():
    lists = [each for each in ROUTES if each.method == "GET" and get_origin(each.returns) is list]
    assert lists and all("limit" in each.arguments.__struct_fields__ for each in lists)


def test_a_list_without_an_order_of_its_own_is_paged(site):
    site.start_master(api=API)
    caller, *_ = [Caller(new_token(site, name=f"t{n}")) for n in range(5)]
    first = caller.send("GET", "tokens", 200, params={"limit": 3})
    last = caller.send("GET", "tokens", 200, params={"cursor": first.headers["Next-Cursor"]})
    assert (len(first.json()), "Next-Cursor" in last.headers) == (3, False)
    assert first.json() + last.json() == caller.get("tokens")


def test_one_user_cannot_hold_every_stream(site):
    site.start_master(api=API)
    greedy, other = (Caller(new_token(site, "viewer", name)) for name in ("greedy", "other"))
    with ExitStack() as streams:

        def status_for(caller):
            return streams.enter_context(
                caller.send("GET", "events/stream", stream=True)
            ).status_code

        statuses = [status_for(greedy) for _ in range(MAX_STREAMS_OF_A_USER + 1)]
        assert (statuses, status_for(other)) == ([200] * MAX_STREAMS_OF_A_USER + [429], 200)
        streams.close()
        until(lambda: status_for(greedy) == 200)
