"""The outcome of an attempt to deliver an event or a ticket to any destination."""

from typing import Literal, NamedTuple

#: `retry`: a temporary failure. `hold`: the settings are wrong, so try again slowly. `dead`: this
#: one item was refused.
Verdict = Literal["done", "retry", "hold", "dead"]


class Attempt(NamedTuple):
    """How one attempt to deliver one item ended."""

    verdict: Verdict
    #: The reason, for people to read. It must not hold a URL, which may be a secret.
    detail: str = ""
    retry_after: float = 0
    #: The attempt failed, but the destination may have received the item anyway.
    unclear: bool = False
    #: The failure may be due to this item, so others should not wait for it.
    maybe_this_item: bool = False


DONE = Attempt("done")


class Undelivered(Exception):
    """Raised by a sink or a ticket back end, with the `Attempt` that says why."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt.detail)
        self.attempt = attempt
