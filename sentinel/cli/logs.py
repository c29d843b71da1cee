"""A daemon's log on standard error: text for people, or JSON lines."""

import logging
import sys

from sentinel.core.config.settings import LogFormat, LogLevel
from sentinel.core.secrets.masking import known_secrets
from sentinel.core.systemd import logs_to_journal
from sentinel.model.units import format_time
from sentinel.model.values import normalise, to_json

log = logging.getLogger("sentinel")

_LEVELS = {"info": 20, "warning": 30, "error": 40, "critical": 50, "quiet": 100}
_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": format_time(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "thread": record.threadName,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return to_json(known_secrets().mask(normalise(entry)))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return str(known_secrets().mask(super().format(record)))


class _WithPriority(logging.Formatter):
    """Starts each line with its syslog priority, which the journal takes off and records."""

    def __init__(self, inner: logging.Formatter) -> None:
        super().__init__()
        self._inner = inner

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{_PRIORITIES.get(record.levelno, 7)}>"
        return prefix + self._inner.format(record).replace("\n", f"\n{prefix}")


def start_logging(level: LogLevel, form: LogFormat, notices: list[str]) -> None:
    handler = logging.StreamHandler(sys.stderr)
    text = _Text("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    formatter = _JsonLines() if form == "json" else text
    handler.setFormatter(_WithPriority(formatter) if logs_to_journal() else formatter)
    logging.basicConfig(handlers=[handler])
    # Sentinel's own only: a library's debug lines could show a secret URL.
    log.setLevel(_LEVELS.get(level, logging.DEBUG))
    for notice in notices:
        log.warning("%s", notice)
