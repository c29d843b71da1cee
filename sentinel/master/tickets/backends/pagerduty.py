"""PagerDuty's Events API v2, which joins events that have one `dedup_key`."""

from sentinel.core.config.schema import Credential
from sentinel.master.delivery.http import Client, Web
from sentinel.master.delivery.outcomes import Undelivered
from sentinel.model.values import Data
from sentinel.plugin.tickets import Known, Message

_SEVERITIES = {
    "critical": "critical",
    "high": "error",
    "medium": "warning",
    "low": "info",
    "info": "info",
}


class Settings(Web, kw_only=True):
    url: Credential = "https://events.pagerduty.com/v2/enqueue"
    routing_key: Credential


class Backend:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._client = settings, Client(settings)

    def deliver(self, message: Message, known: Known) -> str | None:
        event: Data = {"routing_key": self._settings.routing_key, "dedup_key": message.ticket}
        event["event_action"] = "resolve" if message.action == "close" else "trigger"
        if message.action != "close":
            event["payload"] = {
                "summary": message.headline(1024),
                "source": "sentinel",
                "severity": _SEVERITIES[message.severity],
                "timestamp": message.time,
                "custom_details": {
                    "text": message.text(),
                    "key": message.key,
                    "rule": message.rule,
                },
            }
        reply = self._client.request("POST", self._settings.url, event)
        words = reply.body[:200].decode(errors="replace")
        # A wrong key is a 400 too, and no fault of the ticket.
        attempt = reply.attempt(
            "hold" if reply.status == 400 and "routing" in words.lower() else None, words
        )
        if attempt.verdict != "done":
            raise Undelivered(attempt)
        reply.require_api_answer()
        return message.ticket
