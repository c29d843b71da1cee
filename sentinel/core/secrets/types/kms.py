"""AWS KMS. A secret's "path" is its ciphertext, in base64."""

import base64

from sentinel.core.secrets.backend import StoredSecret
from sentinel.core.secrets.types import aws
from sentinel.model.errors import Invalid
from sentinel.model.values import Data, to_text


class Settings(aws.Settings, kw_only=True):
    #: The key is required, or a ciphertext made for another purpose would be decrypted too.
    key_id: str
    context: dict[str, str] = {}


class Backend:
    """Decrypts ciphertexts with one KMS key."""

    def __init__(self, settings: Settings) -> None:
        self._service = aws.Service("kms", settings)
        self._decrypt_options = {"KeyId": settings.key_id, "EncryptionContext": settings.context}

    def read(self, path: str) -> StoredSecret:
        try:
            blob = base64.b64decode(path, validate=True)
        except ValueError:
            raise Invalid("the ciphertext is not base64") from None
        answer = self._service.call("decrypt", CiphertextBlob=blob, **self._decrypt_options)
        return StoredSecret(to_text(answer["Plaintext"]))

    def write(self, path: str, fields: Data, version: int) -> None:
        raise Invalid("KMS keeps no secrets, so there is nothing to write to")
