"""What an attempt to deliver something can come to. It is the same for every destination."""

from typing import Literal, NamedTuple

from sentinel.core.backoff import retry_delay

#: `hold` means that settings are wrong: keep it, and try again slowly.
#: `dead` means that this one item was refused.
Verdict = Literal["done", "retry", "hold", "dead"]

_LONGEST_WAIT = {"retry": 30, "hold": 60}


class Attempt(NamedTuple):
    verdict: Verdict
    #: Never holds a URL, which may be a secret.
    detail: str = ""
    retry_after: float = 0
    #: The destination may have taken it all the same.
    unclear: bool = False
    #: The failure may be due to this item, so others should not wait for it.
    maybe_this_item: bool = False

    def wait(self, failures: int) -> float:
        longest = _LONGEST_WAIT[self.verdict]
        return max(self.retry_after, retry_delay(failures, longest / 150, longest))


DONE = Attempt("done")


class Undelivered(Exception):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt.detail)
        self.attempt = attempt
