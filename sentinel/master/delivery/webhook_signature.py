"""Signs requests as the Standard Webhooks specification says."""

import base64
import binascii
import hmac
import time

from sentinel.master.delivery.http import HttpSettings
from sentinel.model.errors import Invalid
from sentinel.model.kinds import Credential


def _key(secret: str) -> bytes:
    try:
        digits = secret.removeprefix("whsec_").rstrip("=")
        if key := base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True):
            return key
    except (binascii.Error, ValueError):
        pass
    raise Invalid(
        "secret must be base64", hint="make one with: echo whsec_$(openssl rand -base64 32)"
    )


def signature(secret: str, id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(_key(secret), f"{id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


class SignedWebhookSettings(HttpSettings, kw_only=True):
    """The settings of a webhook, which can sign its requests."""

    #: The signing keys. Give several while one is being replaced.
    secret: list[Credential] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        for each in self.secret:
            _key(each)

    def headers(self, id: str, body: bytes) -> dict[str, str]:
        now = int(time.time())
        headers = {"Idempotency-Key": id, "webhook-id": id, "webhook-timestamp": str(now)}
        signatures = " ".join(signature(each, id, now, body) for each in self.secret)
        return headers | {"webhook-signature": signatures} if signatures else headers
