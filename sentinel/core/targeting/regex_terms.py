"""Regular expressions in targets, and which of them have run out of time in this process.

Such a pattern leaves a minion out of a target, and the job goes to the others. So no error reaches
the person who sent it, and the master reports a health problem instead.
"""

from collections import deque
from collections.abc import Callable
from functools import cache

from sentinel.core.regexes.regex import Regex, cached_regex
from sentinel.core.regexes.time_limit import PatternTimeout
from sentinel.model.problems import Problem, problem

_MAX_REPORTED = 20


@cache
def _timed_out() -> deque[Regex]:
    return deque(maxlen=_MAX_REPORTED)


def regex_matcher(pattern: str) -> Callable[[str], object]:
    regex = cached_regex(pattern)

    def matches(text: str) -> object:
        try:
            return regex.match(text)
        except PatternTimeout:
            if regex not in _timed_out().copy():
                _timed_out().append(regex)
            raise

    return matches


def timeout_problems() -> list[Problem]:
    hint = "the master's log names the minion; simplify the pattern, or look at its grains"
    return [
        problem(regex.pattern, f"a minion was left out of a target: {reason}", hint=hint)
        for regex in _timed_out().copy()
        if (reason := regex.problem())
    ]
