"""Bytes from a peer are read or refused. No other error may come of them."""

import contextlib
import logging
from functools import partial

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from sentinel.bus import wire
from sentinel.control.access.certificate_issuer import read_request
from sentinel.core.store.schema import open_sqlite
from sentinel.master.intake import minion_records
from sentinel.model.certificates import alternative_names, subject
from sentinel.model.errors import Invalid
from sentinel.model.records import SpoolPosition

from support.vectors import READERS, REFUSALS, VECTORS


class _Undo(Exception):
    pass


def _read(reader, data):
    with contextlib.suppress(*REFUSALS):
        reader(data)


def _store(store, take, data):
    """All the way into the database, where an error would stop every minion's commit."""
    with contextlib.suppress(_Undo), store.transaction() as tx:
        take(tx, data)
        tx.flush()
        raise _Undo


def _record(tx, data):
    batch = wire.Batch("events", SpoolPosition("0" * 16, 1), [data])
    minion_records.store_records(tx, "web1", minion_records.parse_batch("web1", batch))


def _grains(tx, data):
    minion_records.store_grains(tx, "web1", wire.Hello(1, 5, grains=data))


def _request(data):
    with contextlib.suppress(Invalid):
        read_request(data)


def prepare(scratch):
    logging.disable()
    store, names = open_sqlite(scratch / "master.db", "master"), ["web1.example.com", "192.0.2.1"]
    readers = {kind: partial(_read, reader) for kind, reader in READERS.items()}
    readers["record"] = partial(_store, store, _record)
    readers["grains"] = partial(_store, store, _grains)
    readers["request"] = _request
    request = (
        x509.CertificateSigningRequestBuilder()
        .subject_name(subject(names))
        .add_extension(alternative_names(names), critical=False)
        .sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    )
    return readers, [
        *((each["kind"], bytes.fromhex(each["hex"])) for each in VECTORS),
        (
            "grains",
            msgspec.msgpack.encode({"os": "Debian", "ipv4": ["192.0.2.1"], "n": {"a": 1.5}}),
        ),
        ("request", request.public_bytes(Encoding.DER)),
    ]
