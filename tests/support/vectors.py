"""The protocol's test vectors, and how each kind of them is read."""

import json

import msgspec

from sentinel.bus import enrolment, wire
from sentinel.bus.enrolment import Enrol, EnrolmentResult, MalformedMessage, Offer
from sentinel.bus.keys import CurveKey, fingerprint, is_endorsed, previous_identities
from sentinel.model.errors import Invalid, Refused
from sentinel.model.records import EventRecord, Record

from support.project import PROJECT

DOCUMENT = json.loads((PROJECT / "docs/develop/protocol-vectors.json").read_text())
VECTORS = DOCUMENT["vectors"]
GIVEN = {name: bytes.fromhex(value) for name, value in DOCUMENT["given"].items()}
#: What the callers of these readers catch.
REFUSALS = (MalformedMessage, Invalid, Refused, *wire.MALFORMED)


def _unframe(data, kind):
    if (message := enrolment.unframe(data, kind)) is None:
        raise MalformedMessage("it did not finish the exchange")
    return message


def _offer(data):
    offer = _unframe(data, Offer)
    if not is_endorsed(offer.identity, offer.transport, offer.endorsement):
        raise Refused("not endorsed")
    if GIVEN["pinned_identity"] not in (
        offer.identity,
        *previous_identities(offer.identity, offer.handovers),
    ):
        raise Refused(f"{fingerprint(offer.identity)} is not trusted")
    return offer


def _enrol(data):
    request = _unframe(data, Enrol)
    enrolment.verify_request(request, CurveKey(GIVEN["transport_secret"]), GIVEN["challenge"])
    return request


def _verdict(data):
    verdict, key = _unframe(data, EnrolmentResult), CurveKey(GIVEN["minion_secret"])
    enrolment.verify_result(
        verdict, key, CurveKey(GIVEN["transport_secret"]).public, GIVEN["nonce"]
    )
    return verdict


def _record(data):
    if isinstance(record := msgspec.msgpack.decode(data, type=Record), EventRecord):
        msgspec.json.encode(record.as_event("web1").data)
    return record


READERS = {
    "offer": _offer,
    "enrol": _enrol,
    "verdict": _verdict,
    "from minion": msgspec.msgpack.Decoder(wire.FromMinion).decode,
    "from master": msgspec.msgpack.Decoder(wire.FromMaster).decode,
    "record": _record,
}
