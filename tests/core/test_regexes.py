import contextlib
import random
import re
import subprocess
import sys
import threading

import pytest

from sentinel.core.regexes import regex, time_limit
from sentinel.core.regexes.regex import InvalidRegex, Regex, RegexSet
from sentinel.core.regexes.time_limit import PatternTimeout, TimeLimit

# The Kelvin sign and the long s have ASCII letters as their other case.
CHARACTERS = "aaabbk s1_-\n\nAK\u212a\u017féÉ٣²\u0301\x1c\xa0\ud800\U0010fe80\xff"
SETS = [".", r"\w", r"\W", r"\d", r"\D", r"\s", r"\S", "[a-k]", "[^a]", r"[^\W\d]", r"[é\s-]"]
POSITIONS = ["^", "$", r"\A", r"\Z", r"\b", r"\B"]
REPEATS = ["*", "+", "?", "{2}", "{1,3}", "{,2}", "*?", "+?", "??", "{1,2}?"]
GROUPS = ["(", "(", "(?:", "(?i:", "(?s:", "(?m:", "(?-i:"]
#: Backtracks without end on a run of `a` that ends in `!`, and RE2 cannot rule that text out.
EXPLOSIVE = r"^(?:a|aa|a{3})+(?=b)"


@pytest.fixture(params=[0, 100], ids=["RE2 first", "brief attempt first"])
def engines(request, monkeypatch):
    """No text but the empty one is left to `re`."""
    monkeypatch.setattr(regex, "_MAX_STEPS", 0)
    monkeypatch.setattr(regex, "_LONGEST_LINE", request.param)


def random_pattern(chance, depth, groups):
    parts = []
    for _ in range(chance.randint(1, 3)):
        kind = chance.random()
        if kind < 0.15:
            parts.append(chance.choice(POSITIONS))
            continue
        if kind < 0.45 and depth:
            branches = [
                random_pattern(chance, depth - 1, groups) for _ in range(chance.randint(1, 2))
            ]
            part = f"{chance.choice(groups)}{'|'.join(branches)})"
        else:
            part = chance.choice(SETS) if kind < 0.7 else re.escape(chance.choice(CHARACTERS))
        parts.append(part + (chance.choice(REPEATS) if chance.random() < 0.4 else ""))
    return "".join(parts)


def spans(found, pattern):
    return found and [found.span(group) for group in range(pattern.groups + 1)]


def assert_same(source, flags, texts):
    """Returns whether RE2 can decide the pattern by itself."""
    ours, python = Regex(source, flags), re.compile(source, flags)
    for text in texts:
        for method in ("search", "match", "fullmatch"):
            found, expected = getattr(ours, method)(text), getattr(python, method)(text)
            assert spans(found, python) == spans(expected, python), (source, flags, method, text)
        template = r"<\g<0>\n\1>" if python.groups else r"<\g<0>>"
        assert ours.subn(template, text) == python.subn(template, text), (source, flags, text)
    program = ours._linear(True)
    return bool(program and program.is_exact)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("groups", [GROUPS, [*GROUPS, "(?=", "(?!"]], ids=["plain", "look-around"])
def test_random_patterns_give_the_results_of_re(engines, seed, groups):
    chance, linear = random.Random(seed), 0
    for _ in range(100):
        flags = sum(flag for flag in (re.I, re.M, re.S, re.A) if chance.random() < 0.2)
        alphabets = [CHARACTERS, "ab \n", "aAk1_-\n\x1c"] * 4
        texts = ["".join(chance.choices(each, k=chance.randint(0, 7))) for each in alphabets]
        linear += assert_same(random_pattern(chance, 2, groups), flags, texts)
    assert linear > 40


@pytest.mark.parametrize(
    ("source", "is_linear"),
    [
        (r"(?P<user>\w+) from (?P<address>\S+)$", True),
        (r"(?x) \b café \b  # a comment", True),
        (r"(?i)STRASSE|\N{LATIN SMALL LETTER E WITH ACUTE}\Z", True),
        (r"[[:alpha:]]+a{e}", True),
        (r"(?<=from )\S+(?<!9)", False),
        (r"(\w)\1", False),
        (r"(?i)(é)\1", False),
        (r"(<)?\w+(?(1)>|$)", False),
        (r"(?>a+)b|c++c", False),
        (r"(a*)*b", False),
        (r"(?m:^)\w+$", False),
        (r"\bcaf(?a:\b)", False),
        (r"a{1001}|b", False),
        ("|".join(f"{chr(0x4E00 + n)}{n}" for n in range(300)), True),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_each_feature_gives_the_results_of_re(engines, source, is_linear):
    texts = ["ann from 192.0.2.9\n", "zoë from x\ny\n", "un café é", "<ab> ñé éÉ éé", "aab\ncc"]
    texts += ["a]a{e}", "\u4e057 \u4e055"]
    assert assert_same(source, 0, texts) == is_linear


def test_a_set_rules_out_only_patterns_that_do_not_match():
    chance, ruled_out = random.Random(1), 0
    sources = [random_pattern(chance, 2, [*GROUPS, "(?!"]) for _ in range(60)] + ["a{1001}|b"]
    patterns = RegexSet(list(map(Regex, sources)))
    for _ in range(200):
        text = "".join(chance.choices("aAk1_- \nbé", k=chance.randint(0, 7)))
        others = set(range(len(sources))) - set(patterns.candidates(text))
        assert not [sources[number] for number in others if re.search(sources[number], text)]
        ruled_out += len(others)
    assert ruled_out > 3000


def test_named_groups_are_read_as_in_re():
    source, text = r"(?P<user>\w+)(?P<port>:\d+)? (x)", "é" * 500 + " x"
    ours, python = Regex(source).search(text), re.search(source, text)
    assert (ours.groupdict(), ours.groups()) == (python.groupdict(), python.groups())
    assert Regex(source).sub(r"\g<port>\3\g<user>\\", text) == f"x{'é' * 500}\\"


@pytest.mark.parametrize("source", ["(", "a{2,1}", "a{99999999999}", "(" * 5000, "(?L)a"])
def test_a_bad_pattern_is_refused(source):
    with pytest.raises(InvalidRegex, match="not a valid regular expression"):
        Regex(source)


@pytest.mark.parametrize("source", [r"(a+)+$", r"(a|aa)+$", r"(.*a){20}$", r"(\w+\s?)+(?<!x)$"])
@pytest.mark.parametrize("ending", ["!", "é!"])
def test_text_on_which_re_never_ends_is_decided(source, ending):
    assert not any(Regex(source).search("a" * length + ending) for length in (100, 1 << 20))


def test_a_timeout_is_an_error_and_a_problem_and_spares_other_text(monkeypatch):
    pattern = Regex(EXPLOSIVE)
    assert pattern.problem() is None
    for _ in range(3):
        with pytest.raises(PatternTimeout, match="ran out of time"):
            pattern.search("a" * 200 + "!")
    assert pattern.search("a" * 200 + "b")
    assert EXPLOSIVE in pattern.problem()
    monkeypatch.setattr(time_limit, "PROBLEM_SECONDS", 0)
    assert pattern.problem() is None


def test_a_flood_of_slow_texts_shares_one_reserve(monkeypatch):
    class Clock:
        now = 0.0
        monotonic = thread_time = staticmethod(lambda: Clock.now)

    def never_ends(seconds, release_gil):
        assert release_gil or seconds <= time_limit.BASE_SECONDS
        Clock.now += seconds
        raise TimeoutError

    monkeypatch.setattr(time_limit, "time", Clock)
    limit = TimeLimit("pattern")
    for _ in range(1000):
        with pytest.raises(PatternTimeout):
            limit.run(never_ends, 100)
    each = time_limit.BASE_SECONDS + 100 * time_limit.SECONDS_PER_CHARACTER
    assert Clock.now < 1.02 * (1000 * each + time_limit.RESERVE_SECONDS)


def test_other_threads_run_while_a_pattern_backtracks():
    """The other thread can see the match in progress only if the match has released the GIL."""
    pattern, seen = Regex(EXPLOSIVE), set()

    def backtrack():
        with contextlib.suppress(PatternTimeout):
            pattern.search("a" * 200 + "!")

    (thread := threading.Thread(target=backtrack)).start()
    while frame := sys._current_frames().get(thread.ident):
        seen.add((frame.f_code.co_name, frame.f_locals.get("release_gil")))
    assert ("<lambda>", True) in seen


def test_replacing_cannot_take_quadratic_time():
    with pytest.raises(PatternTimeout):
        Regex("a*b|a").sub("", "a" * 200_000)
    assert Regex("a+b|c").subn("", "c" * 50_000) == ("", 50_000)


def test_short_text_needs_no_further_engine():
    code = (
        "import sys; from sentinel.core.regexes.regex import Regex;"
        r"assert Regex(r'web\d+\..*').match('web1.example.org');"
        "assert not {'re2', 'regex'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
