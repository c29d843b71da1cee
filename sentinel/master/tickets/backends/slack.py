"""Slack's incoming webhooks."""

import time
from html import escape

from sentinel.master.delivery.http import Client, Web
from sentinel.master.delivery.outcomes import Undelivered
from sentinel.plugin.tickets import SHORTEST_TEXT_LIMIT, Known, Message

Settings = Web

_LEADS = {"repeat": "Again: ", "comment": "Update: ", "close": "Closed: "}
#: Slack takes about one a second.
_SPACING = 1.0


class Backend:
    def __init__(self, settings: Web) -> None:
        self._url, self._client = settings.url, Client(settings)
        self._last = -_SPACING

    def deliver(self, message: Message, known: Known) -> str | None:
        time.sleep(max(0, self._last + _SPACING - time.monotonic()))
        self._last = time.monotonic()
        lines = dict.fromkeys(
            [
                _LEADS.get(message.action, "") + message.headline(500),
                message.text(SHORTEST_TEXT_LIMIT),
            ]
        )
        # Unescaped, an event's text could forge a mention or a link.
        text = escape("\n".join(lines), quote=False)
        reply = self._client.request(
            "POST", self._url, {"text": text, "mrkdwn": False, "unfurl_links": False}
        )
        if (
            attempt := reply.attempt(words=reply.body[:100].decode(errors="replace"))
        ).verdict != "done":
            raise Undelivered(attempt)
        reply.require_api_answer()
        return message.ticket
