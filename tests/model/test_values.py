import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.model.errors import Invalid
from sentinel.model.network import format_network, parse_network
from sentinel.model.units import format_duration, parse_duration, parse_size
from sentinel.model.values import normalise, parse_json, printable, to_bytes, to_text

BYTES = st.lists(st.binary(max_size=6) | st.just("\U0010fe80".encode()), max_size=6).map(b"".join)
ANY_TEXT = st.text(st.characters(codec=None, exclude_categories=()))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ANY_TEXT | BYTES,
    lambda inner: st.lists(inner) | st.dictionaries(ANY_TEXT | st.integers() | BYTES, inner),
    max_leaves=12,
)


@given(BYTES)
def test_any_bytes_come_back_exactly(raw):
    assert to_bytes(json.loads(msgspec.json.encode(to_text(raw)))) == raw


@given(VALUES)
def test_a_normalised_value_survives_both_encodings(value):
    plain = normalise(value)
    assert normalise(plain) == plain
    assert msgspec.json.decode(msgspec.json.encode(plain)) == plain
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(plain)) == plain


@given(BYTES)
def test_printable_text_has_no_control_characters(raw):
    assert printable(to_text(raw)).isprintable()


@pytest.mark.parametrize("depth", [33, 100_000])
def test_deep_json_is_refused(depth):
    with pytest.raises(Invalid, match="nested more than 32"):
        parse_json("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), (0.25, 0.25), ("90s", 90), ("10M", 600), (" 1.5 h", 5400), ("7d", 604800)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", [0, -1, "0s", "", "ten", "1w", True, None, "nan", "inf", "366d"])
def test_what_is_not_a_duration(text):
    with pytest.raises(Invalid, match="not a duration"):
        parse_duration(text)


def test_sizes_and_lengths():
    assert [parse_size(size) for size in (5, "2k", "1.5 MiB", "1GB")] == [5, 2048, 3 << 19, 1 << 30]
    assert [format_duration(n) for n in (0.5, 600, 3725)] == ["0.5s", "10m", "1h2m5s"]


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("203.0.113.9/24", "203.0.113.0/24"),
        ("::ffff:203.0.113.9", "203.0.113.9"),
        ("::ffff:203.0.113.9/120", "203.0.113.0/24"),
        ("2001:DB8:0::1%eth0", "2001:db8::/64"),
        ("2001:db8::1/128", "2001:db8::1"),
    ],
)
def test_networks_have_one_spelling(text, canonical):
    assert format_network(parse_network(text, ipv6_prefix=64)) == canonical


@pytest.mark.parametrize(
    "text", ["example.org", "1.2.3", "01.2.3.4", "1.2.3.4/33", "1.2.3.4 }; flush ruleset", 5, None]
)
def test_what_is_not_a_network(text):
    with pytest.raises(Invalid, match="not an IP address"):
        parse_network(text)
