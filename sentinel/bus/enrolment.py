"""The exchange on the enrolment port, and the minion's side of it.

    master: Offer     its identity, its endorsed transport key and a challenge
    minion: Enrol     its id and key, with proof that it holds the private half,
                      and perhaps that it holds a token, or the key that it had before
    master: EnrolmentResult, the key's state, with proof that the master said so

It is plain TCP, since ZeroMQ cannot bound what an unknown peer sends. Nothing in it is secret.
"""

import hmac
import os
import socket
import time
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec

from sentinel.bus.keys import Block, CurveKey, KeyRotation, Token, is_endorsed, is_signed
from sentinel.bus.wire import MALFORMED
from sentinel.model.errors import Refused, SentinelError
from sentinel.model.names import parse_name

MAX_BYTES = 1024
#: A minion that has missed more rotations than this must be given the new fingerprint.
MAX_ROTATIONS = 32
MAX_OFFER_BYTES = 8192
TIMEOUT = 5.0

#: `busy` asks the minion to come back later.
Answer = Literal["accepted", "unaccepted", "rejected", "denied", "busy"]


class Offer(msgspec.Struct, tag="offer", omit_defaults=True):
    """The master's first message. `handovers` are its latest key rotations."""

    identity: Block
    transport: Block
    endorsement: bytes
    challenge: Block
    handovers: Annotated[tuple[KeyRotation, ...], msgspec.Meta(max_length=MAX_ROTATIONS)] = ()


class KeyEndorsement(msgspec.Struct):
    """A proof by a token, or by the minion's previous key, for the key that is offered."""

    public: Block
    proof: bytes


class Enrol(msgspec.Struct, tag="enrol", omit_defaults=True):
    minion: str
    public: Block
    nonce: Block
    proof: Block
    token: KeyEndorsement | None = None
    previous: KeyEndorsement | None = None


class EnrolmentRequest(NamedTuple):
    """A verified request: the minion's id, and the public keys that it has proved it holds."""

    minion: str
    public: bytes
    token: bytes | None = None
    previous: bytes | None = None


class EnrolmentProofs(NamedTuple):
    """What a minion may show besides its key."""

    token: Token | None = None
    previous: CurveKey | None = None


NO_PROOFS = EnrolmentProofs()


class EnrolmentResult(msgspec.Struct, tag="verdict"):
    answer: Answer
    proof: Block


Message = TypeVar("Message", Offer, Enrol, EnrolmentResult)


class MalformedMessage(SentinelError):
    """The peer's message breaks the enrolment protocol, or fails its proof."""


def frame(message: Offer | Enrol | EnrolmentResult) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(2, "big") + body


def unframe(received: bytes, expected: type[Message]) -> Message | None:
    """The message, or None while more of it is to come."""
    length = int.from_bytes(received[:2], "big")
    if length > (MAX_OFFER_BYTES if expected is Offer else MAX_BYTES):
        raise MalformedMessage("it does not speak Sentinel's enrolment protocol")
    if len(received) < 2 + length:
        return None
    try:
        return msgspec.msgpack.decode(received[2:], type=expected)
    except MALFORMED as error:
        raise MalformedMessage(f"it sent a malformed message: {error}") from None


def enrol_proof(own_key: CurveKey, peer: bytes, challenge: bytes, minion: str) -> bytes:
    return own_key.proof(peer, b"enrol", challenge, minion.encode())


def verdict_proof(own_key: CurveKey, peer: bytes, nonce: bytes, answer: Answer) -> bytes:
    return own_key.proof(peer, b"verdict", nonce, answer.encode())


def _token_statement(transport: bytes, challenge: bytes, public: bytes, minion: str) -> bytes:
    return b"sentinel invitation 1\0" + transport + challenge + public + minion.encode()


def _rotation_proof(own_key: CurveKey, peer: bytes, challenge: bytes, request: Enrol) -> bytes:
    return own_key.proof(peer, b"rotate", challenge, request.public, request.minion.encode())


def build_request(
    offer: Offer, minion: str, key: CurveKey, proofs: EnrolmentProofs, nonce: bytes
) -> Enrol:
    transport, challenge = offer.transport, offer.challenge
    request = Enrol(minion, key.public, nonce, enrol_proof(key, transport, challenge, minion))
    if token := proofs.token:
        statement = _token_statement(transport, challenge, key.public, minion)
        request.token = KeyEndorsement(token.public, token.sign(statement))
    if old := proofs.previous:
        proof = _rotation_proof(old, transport, challenge, request)
        request.previous = KeyEndorsement(old.public, proof)
    return request


def verify_request(request: Enrol, transport: CurveKey, challenge: bytes) -> EnrolmentRequest:
    """Check every proof in a request, on the master."""
    minion, token, old = parse_name(request.minion), request.token, request.previous
    expected = enrol_proof(transport, request.public, challenge, minion)
    if not hmac.compare_digest(request.proof, expected):
        raise MalformedMessage("it does not hold the key that it offers")
    statement = _token_statement(transport.public, challenge, request.public, minion)
    if token and not is_signed(token.public, statement, token.proof):
        raise MalformedMessage("it does not hold the token that it offers")
    if old and not hmac.compare_digest(
        old.proof, _rotation_proof(transport, old.public, challenge, request)
    ):
        raise MalformedMessage("it does not hold the key that it would replace")
    return EnrolmentRequest(
        minion, request.public, token.public if token else None, old.public if old else None
    )


def enrol(
    address: tuple[str, int],
    minion: str,
    key: CurveKey,
    trust: Callable[[Offer], None],
    proofs: EnrolmentProofs = NO_PROOFS,
) -> tuple[Answer, bytes]:
    """Return the master's answer and its transport key. `trust` raises for the wrong master."""
    with socket.create_connection(address, TIMEOUT) as connection:
        offer = _receive(connection, Offer)
        if not is_endorsed(offer.identity, offer.transport, offer.endorsement):
            raise Refused("its transport key is not signed by its identity")
        trust(offer)
        nonce = os.urandom(32)
        connection.sendall(frame(build_request(offer, minion, key, proofs, nonce)))
        result = _receive(connection, EnrolmentResult)
    return verify_result(result, key, offer.transport, nonce), offer.transport


def verify_result(result: EnrolmentResult, key: CurveKey, transport: bytes, nonce: bytes) -> Answer:
    if not hmac.compare_digest(result.proof, verdict_proof(key, transport, nonce, result.answer)):
        raise Refused("its answer was not made with the master's key")
    return result.answer


def read_offer(address: tuple[str, int]) -> Offer:
    """Ask a master who it is, without enrolling."""
    with socket.create_connection(address, TIMEOUT) as connection:
        return _receive(connection, Offer)


def _receive(connection: socket.socket, expected: type[Message]) -> Message:
    received, deadline = b"", time.monotonic() + TIMEOUT
    while (message := unframe(received, expected)) is None:
        if not (more := connection.recv(MAX_BYTES)) or time.monotonic() > deadline:
            raise MalformedMessage("it did not finish the exchange")
        received += more
    return message
