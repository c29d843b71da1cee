"""A damaged or incomplete list is reported, and goes on exempting whom it exempted."""

import gc
import weakref
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.core.config.loader import load_master
from sentinel.core.render import named_list
from sentinel.core.render.condition_tests import in_network, like
from sentinel.reactor import list_text
from sentinel.reactor.loader import RuleLoader

from support.rule_bench import RuleBench
from support.site import sentinel, write

RULE = """
name: r
match: t
where: not data.source is in_network(lists.office)
do: {it: {caller.test.echo: [arg: [x]]}}
"""
OFFICE = ["192.0.2.0/24", "198.51.100.7", "10.0.0.0/24", "2001:db8::/32"]
TEXT = "# The office\n" + "".join(f"{each}\n" for each in OFFICE)


def load(folder):
    """As a master that has just started."""
    rules, errors = RuleLoader(load_master(folder), last_good="keep").load()
    return rules.by_name["r"].lists["office"], errors


@pytest.fixture
def office(tmp_path):
    write(tmp_path / "reactor.d/r.yaml", RULE)
    path = write(tmp_path / "lists/office.txt", TEXT)
    assert load(tmp_path) == (set(OFFICE), [])
    return path


def test_comments_after_a_semicolon(tmp_path):
    text = "; A feed\n192.0.2.0/24 ; SBL1\n198.51.100.0/24;SBL2\n"
    bench = RuleBench(tmp_path, {"reactor.d/r.yaml": RULE, "lists/office.txt": text})
    outcomes = [bench.outcome(data={"source": each}) for each in ("198.51.100.9", "203.0.113.9")]
    assert outcomes == ["passed", "fired"]
    assert list_text.parse("cd /tmp ; ls\n", networks=False).entries == ["cd /tmp ; ls"]


@pytest.mark.parametrize("bad", [b"192.0.2.300", b"caf\xe9", b"\0\0\0"])
def test_a_bad_line_is_named_and_the_other_lines_are_used(tmp_path, bad):
    write(tmp_path / "lists/office.txt", "").write_bytes(b"10.0.0.1\n%s\n10.0.0.2\n" % bad)
    bench = RuleBench(tmp_path, {"reactor.d/r.yaml": RULE})
    assert [error.at for error in bench.errors] == [(str(tmp_path / "lists/office.txt"), 2)]
    bench.errors = []
    outcomes = [bench.outcome(data={"source": f"10.0.0.{n}"}) for n in (1, 2, 3)]
    assert outcomes == ["passed", "passed", "fired"]


@pytest.mark.parametrize(
    "damaged",
    [
        None,
        "",
        "# The office\n",
        TEXT[: TEXT.index("10.0.0.0/2") + len("10.0.0.0/2")],
        TEXT[: TEXT.index("10.0.0.0")],
        TEXT.replace("198.51.100.7", "198.51.100,7"),
    ],
    ids=["deleted", "empty", "only a comment", "cut in a line", "cut after a line", "mistyped"],
)
def test_a_damaged_list_keeps_its_entries_over_restarts(tmp_path, office, damaged):
    office.unlink() if damaged is None else office.write_text(damaged)
    for _ in range(2):
        entries, errors = load(tmp_path)
        assert entries == set(OFFICE)
        assert {error.at.file for error in errors} == {str(office)}
    office.write_text(TEXT)
    assert load(tmp_path) == (set(OFFICE), [])


@pytest.mark.parametrize(
    "edited",
    [OFFICE[:-1], OFFICE[2:], ["203.0.113.9"], [OFFICE[0], "# end"], ["# end"]],
    ids=["the last out", "the first two out", "replaced", "shortened", "emptied"],
)
def test_an_ordinary_edit_takes_effect(tmp_path, office, edited):
    office.write_text("".join(f"{each}\n" for each in edited))
    assert load(tmp_path) == (set(edited) - {"# end"}, [])


def test_nothing_is_lost_while_a_program_writes_the_list(tmp_path, office):
    loader = RuleLoader(load_master(tmp_path), last_good="keep")
    with office.open("w") as file:
        file.write("203.0.113.9\n10.1.0.0/1")
        file.flush()
        assert loader.load().rules.by_name["r"].lists["office"] == {*OFFICE, "203.0.113.9"}
        file.write("6\n")
        file.flush()
        assert loader.load().errors and not loader.has_changed()
    assert loader.has_changed()
    rules, errors = loader.load()
    assert (rules.by_name["r"].lists["office"], errors) == ({"203.0.113.9", "10.1.0.0/16"}, [])


@given(st.lists(st.ip_addresses(), min_size=1, max_size=9, unique=True), st.booleans(), st.data())
def test_a_cut_at_any_byte_is_noticed(addresses, marked, data):
    text = "".join(f"{each}\n" for each in addresses) + ("# end\n" if marked else "")
    cut = text[: data.draw(st.integers(0, len(text)))]
    old, new = (list_text.parse(each, networks=True) for each in (text, cut))
    # Without the mark, that is the same as taking the last entry out.
    is_last_entry_out = not marked and new.entries and cut.split("\n") == [*old.entries[:-1], ""]
    if new.entries != old.entries and not is_last_entry_out:
        assert list_text.why_incomplete(new, old)


def test_check_names_the_file_and_line(tmp_path, office):
    office.write_text(TEXT + "office.example.org\n")
    done = sentinel("check", "-c", tmp_path, status=2)
    assert f"{office}:6: 'office.example.org' is not an IP address or network" in done.stderr


def test_a_list_is_indexed_once_for_each_version_and_old_versions_are_freed(office, monkeypatch):
    indexed, parse = [], named_list.parse_network
    monkeypatch.setattr(named_list, "parse_network", lambda n: indexed.append(n) or parse(n))
    loader = RuleLoader(load_master(office.parents[1]))

    def reload():
        entries = loader.load()[0].by_name["r"].lists["office"]
        assert in_network("192.0.2.1", entries) and in_network(
            "10.0.0.1", ["172.16.0.0/12", entries]
        )
        return weakref.ref(entries)

    first = reload()
    assert reload()() is first() and indexed.count(OFFICE[0]) == 1
    versions = []
    for number in range(10):
        office.write_text(f"{TEXT}203.0.113.{number}\n")
        versions.append(reload())
    assert indexed.count(OFFICE[0]) == 11
    gc.collect()
    assert not any(version() for version in (first, *versions[:-2]))
    assert sum(isinstance(each, list_text.ListText) for each in gc.get_objects()) <= 4


@given(st.lists(st.text("ab.*?[]", max_size=4), max_size=5), st.text("ab.*", max_size=4))
def test_like_matches_a_list_as_its_globs_would_one_by_one(globs, text):
    expected = any(fnmatchcase(text, glob) for glob in globs)
    assert like(text, named_list.NamedList(globs)) == like(text, *globs) == expected
