"""The forms in which a secret is recognised."""

import base64
import json
import shlex
import textwrap
from urllib.parse import quote_plus

import pytest

from sentinel.core.secrets import masking
from sentinel.core.secrets.masking import MASK, Masker, present_in, remember_secret
from sentinel.host.system.file_content import describe
from sentinel.model.errors import brief

SECRET = "Zq9 'it\"s\\ü/+?>>>~ 7Xk"
BODY = base64.b64encode(bytes(range(40, 250))).decode()
KEY = "\n".join(["-----BEGIN KEY-----", *textwrap.wrap(BODY, 70), "-----END KEY-----\n"])


@pytest.fixture(params=[0, 100], ids=["few", "many"])
def masker(request):
    return Masker([SECRET, KEY, *(f"{n * 7919:06}-other-{n}" for n in range(request.param))])


def test_quoted_and_encoded_forms(masker):
    raw = SECRET.encode()
    for spell in (str, repr, json.dumps, shlex.quote, quote_plus):
        assert masker.mask(f"<{spell(SECRET)}>").strip("<>'\"") == MASK
    assert masker.mask(raw.hex()) == MASK
    for before in (b"", b"u", b"u:", b"me:"):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            assert len(masker.mask(encode(before + raw + b"\n").decode())) <= len(MASK) + 8


def test_a_key_that_is_indented_wrapped_or_cut(masker):
    assert masker.mask(textwrap.indent(KEY, "+  ")).count(f"+  {MASK}\n") == 4
    assert masker.mask("-----BEGIN KEY-----\npublic") == "-----BEGIN KEY-----\npublic"
    assert len(masker.mask(base64.encodebytes(KEY.encode()).decode()).replace(MASK, "")) < 25
    assert masker.mask(f"got {brief(BODY[:70], 40)} here") == f"got '{MASK}... here"
    assert masker.mask("x" * 300 + BODY[:30]) == "x" * 300 + MASK


def test_data_keeps_its_shape():
    masker = Masker(["return", "48151623", "abcdefgh", "defghijk", "tiny"])
    data = {"return": [48151623, "abcdefghijk", None, "tiny"], "a abcdefgh": 1, "a defghijk": 2}
    assert masker.mask(data) == {
        "return": [MASK, MASK, None, "tiny"],
        f"a {MASK}": 1,
        f"a {MASK}_": 2,
    }
    assert masker.mask_tag("sentinel/beacon/abcdefgh/abcdefgh").endswith(f"abcdefgh/{MASK}")


def test_the_oldest_secret_is_forgotten(monkeypatch):
    monkeypatch.setattr(masking, "MAX_KNOWN", 2)
    masker = Masker(["first-one", "first-two", "first-one", "first-three"])
    assert masker.mask("first-one first-two first-three") == f"{MASK} first-two {MASK}"


def test_a_minion_is_told_of_no_more_than_its_pillar_holds():
    assert present_in({"a": [BODY[:70]], "b": len(SECRET)}, [KEY, SECRET]) == [BODY[:70]]


def test_a_diff_hides_the_value_that_a_secret_replaces():
    remember_secret("the-new-value")
    assert "the-old" not in describe([b"a\nkey=the-old-value\n"], [b"a\nkey=the-new-value\n"])
    assert "-b\n" in describe([b"a\nb\n"], [b"a\nc\n"])
