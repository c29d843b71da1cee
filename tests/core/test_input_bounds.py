"""A small input cannot ask a parser or a template for unbounded time or memory."""

import io
import zipfile

import pytest

from sentinel.cli.commands.fail2ban.filters import Filter
from sentinel.cli.commands.fail2ban.ini import Ini, Value
from sentinel.core.config.arguments import parse_field, parse_value
from sentinel.core.config.yamlfile import parse_mapping, parse_salt_yaml
from sentinel.core.render.filters import FILTERS
from sentinel.core.render.salt_dialect import LOADERS, SaltEnvironment
from sentinel.core.render.sandbox import Sandbox
from sentinel.host.evidence.archive import open_zip
from sentinel.model.errors import Invalid, Place

from support.rule_bench import rule_bench, sls_bench
from support.site import write


def repeated(first, form, levels, times):
    """One line of YAML in which each level repeats the one before it."""
    parts = (f"a{n + 1}: &a{n + 1} {form % ', '.join([f'*a{n}'] * times)}" for n in range(levels))
    return f"{{a0: &a0 {first}, {', '.join(parts)}}}"


@pytest.mark.parametrize(
    "parse",
    [
        lambda text: parse_mapping(text, "file"),
        lambda text: parse_salt_yaml(text, "file"),
        LOADERS["load_yaml"],
        parse_value,
        parse_field,
    ],
    ids=["own files", "Salt's files", "load_yaml", "argument", "field"],
)
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (repeated("x", "[%s]", 5, 10), r"10,\d+ values"),
        (repeated("{x: 1}", "{<<: [%s]}", 5, 10), r"10,\d+ values"),
        (repeated("x" * 5000, "[%s]", 3, 10), "4 MiB of repeated text"),
        (repeated(f"{{{'x' * 1000}: 1}}", "[%s]", 2, 70), "4 MiB of repeated text"),
    ],
    ids=["lists", "merge keys", "long text", "long key"],
)
def test_aliases_cannot_multiply_a_small_text(parse, text, reason):
    with pytest.raises(Invalid, match=f"expands to more than {reason}"):
        parse(text)


def test_aliases_cannot_nest_deeper_than_text_can():
    assert parse_mapping(repeated("x", "[%s]", 39, 1), "file")
    with pytest.raises(Invalid, match="file:1: is nested more than 40"):
        parse_mapping(repeated("x", "[%s]", 40, 1), "file")


def test_ordinary_use_of_aliases_fits():
    defaults = ", ".join(f"option{n}: value" for n in range(30))
    users = "".join(f"user{n}: {{<<: *defaults, uid: {n}}}\n" for n in range(3000))
    assert len(parse_salt_yaml(f"all: &defaults {{{defaults}}}\n{users}", "file")["user7"]) == 31


def test_a_rule_with_nested_aliases_is_refused_with_its_line(tmp_path):
    arguments = repeated("'{{ data.x }}'", "[%s]", 5, 10)
    rule = f"name: r\nmatch: t\ndo:\n  it: {{caller.test.arg: [kwarg: {arguments}]}}"
    (error,) = rule_bench(tmp_path, rule).errors
    assert error.at.line == 4 and "expands to more than" in error.message


RUNAWAYS = [
    "{% for a in range(99) %}{% for b in range(99) if b < 0 %}{% endfor %}{% endfor %}",
    "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
    "{% for a in [1] recursive %}{{ loop(range(99)) if loop.depth < 3 else '' }}{% endfor %}",
]


@pytest.mark.parametrize("source", RUNAWAYS, ids=["loops", "macros", "recursive loop"])
def test_a_template_that_writes_nothing_still_ends(tmp_path, monkeypatch, source):
    for environment in (Sandbox, SaltEnvironment):
        monkeypatch.setattr(environment, "max_rounds", 1000)
    with pytest.raises(Invalid, match="run more than 1,000 times"):
        SaltEnvironment().from_string(source).render()
    (decision,) = sls_bench(tmp_path, f"{source}\nit: {{caller.test.ping: []}}").judge()
    assert "run more than 1,000 times" in decision.faults[0].message


def test_each_event_has_its_own_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(Sandbox, "max_rounds", 10)
    action = "{% if loop.last %}it: {caller.test.ping: []}{% endif %}"
    bench = sls_bench(tmp_path, "{% for n in data.ports %}" + action + "{% endfor %}")
    assert [len(bench.requests(data={"ports": [22] * 8})) for _ in range(3)] == [1, 1, 1]


def test_a_state_template_cannot_repeat_text_without_limit():
    with pytest.raises(Exception, match=r"the result of \* would be too large"):
        SaltEnvironment().from_string("{{ ('a' * count) | length }}").render(count=10**10)


def test_set_filters_compare_each_item_a_few_times():
    class Item(int):
        comparisons = 0
        __hash__ = int.__hash__

        def __eq__(self, other):
            Item.comparisons += 1
            return int(self) == other

    one, other = ([{"port": [Item(n)]} for n in range(start, start + 1000)] for start in (0, 500))
    sizes = {"union": 1500, "intersect": 500, "difference": 500, "symmetric_difference": 1000}
    assert {name: len(FILTERS[name](one, other)) for name in sizes} == sizes
    assert Item.comparisons < 10_000


@pytest.mark.parametrize(("first", "reason"), [("", "10,000 references"), ("x" * 9999, "1 MiB")])
@pytest.mark.parametrize("form", ["%%(v%d)s", "<v%d>"])
def test_fail2ban_values_cannot_double_without_limit(tmp_path, first, reason, form):
    values = "".join(f"v{n + 1} = {form % n * 9}\n" for n in range(20))
    top = f"failregex = {form % (20 if not first else 3)}"
    write(tmp_path / "filter.d/app.conf", f"[Definition]\n{top}\nv0 = {first}\n{values}")
    jail_filter = Filter(tmp_path, Value("app", Place("jail.conf")), journal=False)
    with pytest.raises(Invalid, match=f"app.conf:2: the value .*{reason}"):
        jail_filter.expand(jail_filter.written("failregex"))


def test_fail2ban_includes_cannot_double_without_limit(tmp_path):
    for n in range(40):
        write(tmp_path / f"{n}.conf", f"[INCLUDES]\nbefore = {n + 1}.conf\nafter = {n + 1}.conf")
    with pytest.raises(Invalid, match="more than 1,000 files"):
        Ini().read(tmp_path / "0.conf")


@pytest.mark.parametrize(
    ("method", "copies", "reason"),
    [(zipfile.ZIP_BZIP2, 0, "other than Deflate"), (zipfile.ZIP_DEFLATED, 50, "1,100 times")],
)
def test_an_evidence_archive_cannot_unpack_without_limit(method, copies, reason):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("zeros", bytes(1 << 20))
        archive.filelist += archive.filelist * copies
    with pytest.raises(zipfile.BadZipFile, match=reason):
        open_zip(file)
