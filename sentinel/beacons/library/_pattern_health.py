"""Makes a beacon unhealthy while one of its patterns has lately run out of time."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from sentinel.core.regexes.regex import Regex
from sentinel.plugin.beacons import Source


class _SourceWithPatterns:
    """A source that has the problems of the patterns too. All else is the source's own."""

    def __init__(self, source: Source, patterns: Sequence[Regex]) -> None:
        self._source, self._patterns = source, patterns

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def problem(self) -> str | None:
        problems = filter(None, map(Regex.problem, self._patterns))
        return self._source.problem() or next(problems, None)


def with_pattern_health(
    open_source: Callable[..., Source], patterns: Sequence[Regex]
) -> Callable[..., Source]:
    return lambda *arguments: cast(Source, _SourceWithPatterns(open_source(*arguments), patterns))
