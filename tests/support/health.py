"""Reads a site's health problems and their tickets."""

from support.waiting import until


def problems(site):
    return site.ask("status")[0]["problems"]


def await_problem(site, words):
    """Waits for the one open problem whose file or reason has these words, and returns it."""

    def matching():
        return [each for each in problems(site) if words in f"{each['file']} {each['reason']}"]

    (found,) = until(matching, step=0.1)
    return found


def tickets(site, action, count):
    """Waits for exactly `count` ticket events of this action, and returns their data."""
    events = site.await_events(f"sentinel/ticket/*/{action}", count, timeout=60)
    assert len(events) == count, [each["data"]["title"] for each in events]
    return [each["data"] for each in events]
