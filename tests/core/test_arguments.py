"""Words on the command line become the values that Salt makes of them."""

import json
import random

import pytest

from sentinel.core.config.arguments import parse_arguments
from sentinel.plugin.registry import find_function

from support.salt_python import ask_salt

SALT_PARSER = """
import salt.utils.args
def parsed(word):
    try:
        return json.dumps(salt.utils.args.parse_input([word], condition=False))
    except TypeError:
        return None
answer = [parsed(word) for word in asked]
"""
WORDS = [
    *("1", "-1", "+1", "0", "00", "0777", "089", "0x1f", "0b11", "0o7", "1_000", "1.5", "1.", ".5"),
    *("1e3", "1.0e+3", "1.10", "12:30", "1:2:3", "2026-01-02", "2026-01-02 03:04:05", "1.2.3.4"),
    *("true", "True", "TRUE", "yes", "No", "on", "off", "y", "n", "null", "Null", "None", "none"),
    *("~", "", " ", " a ", "---", "...", "|", ">", "!", "*", "&", "@", "%", "-", "?", "=", "`a`"),
    *("#", "#a", "a#b", "a #b", "1 #b", "'a'", '"a"', "'1'", '"a\\nb"', "'a", "it's", "a\nb", "é"),
    *("[]", "{}", "[1, two, 3.0]", "[a", "{a: 1}", '{"a": [1, {"b": null}]}', "{a}", "[0777, no]"),
    *("a: b", "- a", " [1]", "a, b", "::1", "2001:db8::1", "fe80::", "http://x/?a=b", "/a/b", "a:"),
    *("a==b", "a=b=c", "1a=b", "a.b=1", "a-b=1", "=a", "a =b", "a\tb", "*a", "&a b", "!!str 1"),
]
SIGNS = [*"01789.-+_:#,'\"[]{}ab ", ": ", "no", "null"]


@pytest.mark.external
def test_words_are_read_as_salt_reads_them():
    chance, function = random.Random(1), find_function("local", "test.arg")
    made = ["".join(chance.choices(SIGNS, k=chance.randint(1, 5))) for _ in range(3000)]
    words = [*WORDS, *(f"key={word}" for word in WORDS if "\n" not in word), *made]
    differences = {
        word: (own, salt)
        for word, salt in zip(words, ask_salt(SALT_PARSER, words), strict=True)
        if (own := json.dumps(parse_arguments(function, [word]))) != salt
    }
    # Salt makes a mapping of `a: #b`, though not of `a: b`. Here both stay text.
    for word, (own, salt) in differences.items():
        assert "#" in word, (word, own, salt)
        assert (own, salt[:3]) == (json.dumps([[word], {}]), "[[{")


def test_a_parameter_that_takes_text_gets_the_word_as_typed():
    run = find_function("local", "cmd.run")
    assert parse_arguments(run, ["true", "stdin=0777"]) == (["true"], {"stdin": "0777"})
    assert parse_arguments(run, ["LANG=C ls", "timeout=5"]) == (["LANG=C ls"], {"timeout": 5})
    assert parse_arguments(run, ["a=1\necho $a"]) == (["a=1\necho $a"], {})
