"""Encrypts a text that a copy of the store must not reveal."""

import base64
import os

_PREFIX = "sealed:"
_NONCE_BYTES = 12


def is_sealed(text: str) -> bool:
    return text.startswith(_PREFIX)


def seal(key: bytes, row_id: str, text: str) -> str:
    """Encrypt text. It decrypts only with the same `row_id`, so it cannot move to another row."""
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

    nonce = os.urandom(_NONCE_BYTES)
    encrypted = ChaCha20Poly1305(key).encrypt(nonce, text.encode(), row_id.encode())
    return _PREFIX + base64.b64encode(nonce + encrypted).decode()


def unseal(key: bytes, row_id: str, sealed: str) -> str | None:
    """Decrypt text, or return None if it was sealed with another key."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

    raw = base64.b64decode(sealed.removeprefix(_PREFIX))
    nonce, encrypted = raw[:_NONCE_BYTES], raw[_NONCE_BYTES:]
    try:
        return ChaCha20Poly1305(key).decrypt(nonce, encrypted, row_id.encode()).decode()
    except InvalidTag:
        return None
