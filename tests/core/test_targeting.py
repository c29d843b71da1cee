"""Targets select what Salt's matcher selects, and an event's text selects only itself."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.control.jobs.fleet import nodegroup_errors
from sentinel.core.config.loader import load_master
from sentinel.core.targeting.escape import literal_target
from sentinel.core.targeting.expression import LETTERS
from sentinel.core.targeting.matching import compile_target
from sentinel.model.errors import Invalid, Refused
from sentinel.model.provenance import EventText, Piece

from support.salt_python import ask_salt
from support.site import write

SALT_MATCHER = """
import logging, salt.config, salt.loader
logging.disable()
base = {**salt.config.DEFAULT_MINION_OPTS, "extension_modules": asked["folder"],
        "cachedir": asked["folder"], "nodegroups": asked["nodegroups"]}
answer = [[] for _ in asked["targets"]]
for minion in asked["minions"]:
    matchers = salt.loader.matchers({**base, **minion})
    for chosen, (target, kind) in zip(answer, asked["targets"]):
        more = [asked["nodegroups"]] if kind == "nodegroup" else []
        if matchers[kind + "_match.match"](target, *more):
            chosen.append(minion["id"])
"""
IDS = ["web1", "web2", "web10", "Web3", "db1", "db2.example.com", "mail-1", "7"]
KEYS = ["os", "roles", "rack", "port", "url", "0"]
VALUES = ["Debian", "debian-12", "RedHat", "web", "db", 22, 2.5, True, None, "a:b", "http://x:80"]
NETWORKS = [
    *("10.0.0.0/8", "10.0.1.0/24", "10.0.0.0/23", "10.0.2.2", "10.0.1.1/32", "0.0.0.0/0"),
    *("192.0.2.0/24", "2001:db8::/32", "2001:db8:1::/48", "2001:DB8:0::2", "::/0"),
]


class Generator:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice
        self.minions = [self._minion(number, name) for number, name in enumerate(IDS)]
        self.nodegroups = {"ids": ["web1", "db1", "7"], "commas": "web2,db1", "regex": "web[12]"}
        for number in range(8):
            words = self.compound(2, str)
            # With no sign of a compound target, a definition is read as ids.
            words = words if words[1:] else ["(", *words, ")"]
            self.nodegroups[f"group{number}"] = self.pick([words, " ".join(words)])

    def _minion(self, number, name):
        addresses = {"ipv4": ["127.0.0.1", f"10.0.{number % 3}.{number}"]}
        if number % 2 == 0:
            addresses["ipv6"] = [f"2001:db8:{number % 4}::2".replace(":0::", "::")]
        return {"id": name, "grains": self._mapping(2) | addresses, "pillar": self._mapping(2)}

    def _mapping(self, depth):
        return {key: self._value(depth) for key in self.chance.sample(KEYS, 2 + depth)}

    def _value(self, depth):
        if not depth or (shape := self.chance.random()) < 0.5:
            return self.pick(VALUES)
        if shape < 0.75:
            return [self._value(depth - 1) for _ in range(self.chance.randrange(4))]
        return self._mapping(depth - 1)

    def _blurred(self, text, *, regex):
        cut = self.chance.randrange(len(text))
        start, sign, end = text[:cut], text[cut], text[cut + 1 :]
        if regex:
            blurs = [f"{start}.{end}", f"{text}$", start + sign, f"({text}|web)", f".*{sign}{end}"]
        else:
            blurs = [f"{start}*", f"*{end}", f"{start}?{end}", f"{start}[!{sign}]{end}"]
        return self.pick([text, text, text.upper(), *blurs])

    def _keyed(self, source, *, regex):
        """Follows real data, so that many of them match."""
        node, path = self.pick(self.minions)[source], []
        while node and isinstance(node, dict | list):
            key = self.pick(list(node) if isinstance(node, dict) else range(len(node)))
            if isinstance(node, dict) or self.chance.random() < 0.3:
                path.append("*" if self.chance.random() < 0.1 else str(key))
            node = node[key]
        if path[1:] and path[-1] != "*" and self.chance.random() < 0.2:
            node = path.pop()
        return ":".join([*path, self._blurred(str(node or "web"), regex=regex)])

    def pattern(self, kind):
        if kind in ("glob", "pcre"):
            return self._blurred(self.pick(IDS), regex=kind == "pcre")
        if kind == "list":
            return ",".join(self.chance.sample([*IDS, "web", "nobody"], self.chance.randint(1, 4)))
        if kind in ("ipcidr", "nodegroup"):
            return self.pick(NETWORKS if kind == "ipcidr" else list(self.nodegroups))
        if kind == "compound":
            # Salt pastes an outermost nodegroup's words in without parentheses.
            return " ".join(self.compound(3, "( {} )".format))
        source = "grains" if kind.startswith("grain") else "pillar"
        return self._keyed(source, regex=kind.endswith("pcre"))

    def compound(self, depth, enclose):
        if not depth or self.chance.random() < 0.2:
            letter = self.pick(["", *"LESGPIJN"])
            pattern = self.pattern(LETTERS.get(letter, "glob"))
            if letter and letter in "GI" and self.chance.random() < 0.2:
                return [f"{letter}|@{pattern.replace(':', '|', 1)}"]
            word = f"{letter}@{pattern}" if letter else pattern
            return enclose(word).split() if letter == "N" else [word]
        left, right = (self.compound(depth - 1, enclose) for _ in "lr")
        return self.pick(
            [
                [*left, "and", *right],
                [*left, "or", *right],
                [*left, "not", "(", *right, ")"],
                ["not", "(", *left, ")", "or", *right],
                ["(", *left, "or", *right, ")"],
                left if left[0] == "not" else ["not", *left],
            ]
        )


def selected(target, kind, minions, nodegroups=None):
    matches = compile_target(target, kind, lambda: nodegroups or {})
    return [minion["id"] for minion in minions if matches(SimpleNamespace(**minion))]


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.external
def test_generated_targets_select_the_same_minions_as_in_salt(seed, tmp_path):
    made = Generator(seed)
    kinds = ["glob", "pillar_exact", *(kind for kind in LETTERS.values() if kind != "label")]
    targets = [(made.pattern(kind), kind) for kind in [*kinds, *["compound"] * 5] * 80]
    question = {"minions": made.minions, "nodegroups": made.nodegroups, "targets": targets}
    expected = ask_salt(SALT_MATCHER, question | {"folder": str(tmp_path)})
    differences, telling = [], Counter()
    for (target, kind), salt in zip(targets, expected, strict=True):
        if (own := selected(target, kind, made.minions, made.nodegroups)) != salt:
            differences.append((target, kind, own, salt))
        telling[kind] += 0 < len(salt) < len(IDS)
    assert not differences
    assert min(telling.values()) >= 10, "most should select some minions and not others"


FLEET = [
    {"id": name, "grains": {"role": name[:-1]}, "pillar": {"role": name[:-1]}, "labels": {}}
    for name in ("web1", "web2", "db1")
]


def test_a_nodegroup_is_one_term_wherever_it_stands():
    assert selected("not N@g", "compound", FLEET, {"g": "web1 or db1"}) == ["web2"]


@pytest.mark.parametrize(
    ("target", "kind", "reason"),
    [
        ("web* and", "compound", "ends where a term"),
        ("or web*", "compound", "has `or` where"),
        ("web* db*", "compound", "missing before 'db*'"),
        ("( web*", "compound", "never closed"),
        ("web* )", "compound", "closes nothing"),
        ("not (web* or db*)", "compound", "put spaces round"),
        ("not R@%web", "compound", "R@ is not supported"),
        ("not N@webz", "compound", "did you mean webs?"),
        ("not " * 40 + "a", "compound", "nested more than"),
        ("loop", "nodegroup", "loop > loop"),
        ("web(", "pcre", "not a regular expression"),
        ("role", "grain", "between a key and a value"),
        ("role:(", "grain_pcre", "not a regular expression"),
        ("10.0.0.1/8", "ipcidr", "no bits set"),
        ("a", "range", "not supported"),
    ],
)
def test_a_bad_target_is_an_error_and_not_an_empty_set(target, kind, reason):
    with pytest.raises(Invalid) as caught:
        selected(target, kind, FLEET, {"webs": "web*", "loop": "N@loop"})
    assert reason in str(caught.value)


def with_event(start, text):
    return EventText.of([Piece(start, "operator"), Piece(text, "event")])


PLACES = [
    *(("", "glob"), ("", "pcre"), ("", "list"), ("", "compound"), ("E@", "compound")),
    *(("L@", "compound"), ("role:", "grain"), ("role:", "grain_pcre"), ("role:", "pillar")),
    *(("role:", "pillar_pcre"), ("G@role:", "compound"), ("J@role:", "compound")),
]
SIGNS = ["web", "db", "1", "w", *"*?.|,:[]()\\^$ ", ".*", " or ", "not ", "G@", "[a-z]", "\n"]


@pytest.mark.parametrize(("start", "kind"), PLACES)
@given(st.lists(st.sampled_from(SIGNS), max_size=4).map("".join))
def test_an_events_text_selects_only_what_it_spells(start, kind, text):
    def chosen(text):
        return selected(literal_target(with_event(start, text), kind), kind, FLEET)

    by_role = "role" in start
    assert chosen("db" if by_role else "db1") == ["db1"]
    try:
        names = chosen(text)
    except (Refused, Invalid):
        return
    assert {name[:-1] if by_role else name for name in names} <= {text.strip()}


@pytest.mark.parametrize(
    ("start", "text", "kind"),
    [("", "role:web", "grain"), ("10.0.0.0/", "0", "ipcidr"), ("", "0.0.0.0/0", "ipcidr")],
)
def test_an_event_gives_neither_a_key_nor_a_prefix_length(start, text, kind):
    with pytest.raises(Refused):
        literal_target(with_event(start, text), kind)


def test_bad_nodegroups_and_labels_name_their_lines(tmp_path):
    write(tmp_path / "master", "nodegroups:\n  fine: web*\n  a: N@b\n  b: N@a\n  c: E@(\n  d: {}\n")
    errors = nodegroup_errors(load_master(tmp_path).settings.nodegroups)
    assert [error.at for error in errors] == [(str(tmp_path / "master"), n) for n in (3, 4, 5, 6)]
    write(tmp_path / "master", "labels:\n  web1: {role: web}\n  'G@a:b': {role: db}\n")
    with pytest.raises(Invalid, match=r"master:3: .*must be an id or a glob"):
        load_master(tmp_path)
