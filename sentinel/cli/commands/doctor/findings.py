"""The result of a check."""

from typing import Literal, NamedTuple

from sentinel.model.errors import SentinelError
from sentinel.model.problems import describe
from sentinel.model.values import Data


class Finding(NamedTuple):
    status: Literal["ok", "warn", "fail"]
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def warn(message: str, fix: str) -> Finding:
    return Finding("warn", message, fix)


def fail(message: str, fix: str) -> Finding:
    return Finding("fail", message, fix)


def health_problems(views: list[Data]) -> list[Finding]:
    found = [fail(describe(each), each["hint"] or "fix that") for each in views]
    return found or [ok("no health problem is open")]


def failure(error: SentinelError, fix: str = "correct that, and run this again") -> Finding:
    return fail(f"{error.at}: {error.message}" if error.at else error.message, error.hint or fix)
