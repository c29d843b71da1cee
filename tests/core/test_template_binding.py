"""Text stays text, and templates reach nothing but their event."""

import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentinel.core.guards import event_text as guards
from sentinel.core.targeting.escape import literal_target
from sentinel.core.targeting.matching import compile_target
from sentinel.model.errors import Invalid, Refused
from sentinel.model.values import to_bytes, to_text
from sentinel.plugin.registry import find_function

from support.rule_bench import rule_bench, sls_bench

SNIPPETS = (
    *"\n'\"\\`$;&|<>#*?[]{}() -:,!%",
    "{{ 1 }}",
    "$(echo x)",
    "../",
    "- a: b",
    "\ue0000\ue001",
)
TEXT = st.lists(
    st.sampled_from(SNIPPETS) | st.binary(max_size=3).map(to_text) | st.text("ab1", max_size=2),
    max_size=6,
).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.just(1.5) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def benches(tmp_path_factory):
    made = {}

    def bench(text, make=sls_bench):
        if text not in made:
            made[text] = make(tmp_path_factory.mktemp("rules"), text)
        return made[text]

    return bench


def local(function, *options):
    return f"it:\n  local.{function}:\n" + "".join(f"    - {option}\n" for option in options)


WHOLE = ("{{ data.x }}", "'{{ data.x }}'", '"{{ data["x"] | json }}"', "{{ data.x | yaml }}")


@given(VALUES)
def test_a_whole_scalar_keeps_its_value_and_type(benches, value):
    in_sls = benches(local("test.arg", "tgt: a", f"arg: [{', '.join(WHOLE)}]"))
    action = "{local.test.arg: [{tgt: a}, {arg: [{{ data.x }}, '{{ data.x | json }}']}]}"
    in_rule = benches(f"{{name: r, match: t, do: {{it: {action}}}}}", rule_bench)
    for bench, count in ((in_sls, len(WHOLE)), (in_rule, 2)):
        (request,) = bench.requests(data={"x": value})
        assert (repr(request.args), request.kwargs) == (repr([value] * count), {})


@given(TEXT)
def test_text_stays_text_through_blocks_macros_loops_and_formats(benches, text):
    bench = benches("""\
{% macro item(v) %}- <{{ v }}>{% endmacro %}
{% set captured %}<{{ data.x }}>{% endset %}
it:
  local.test.arg:
    - tgt: a  # {{ data.x }}
    - arg:
      - |-
        <{{ data.x }}>
      {{ item(data.x) }}
      - {{ captured }}
      - {{ '<{}>'.format(data.x) }}
      - {{ '<%s>' % data.x }}
      - {{ (item(data.x) ~ '')[2:] }}
      {% for v in [data.x] %}
      - "<{{ v }}>"
      {% endfor %}
""")
    (request,) = bench.requests(data={"x": text})
    assert request.args == [f"<{text}>"] * 7


def guarded(bench, **data):
    (request,) = bench.requests(data=data)
    return guards.guard_arguments(find_function(request.client, request.function), request)[0]


CONTEXTS = (
    "X",
    "a X b",
    "'a b'X\"$HOME\"",
    "'X'",
    '"X"',
    '"$(printf %s X)"',
    '"`printf %s X`"',
    "\\X",
    "$'X'",
    "${none:-X}",
    "a # X",
)


@settings(max_examples=400)
@given(TEXT, st.sampled_from(CONTEXTS), st.sampled_from(["data.x", "data.x | quote"]))
def test_a_real_shell_takes_an_events_text_as_text_or_it_is_refused(
    benches, text, context, expression
):
    def run(command):
        return subprocess.run(
            ["bash", "-c", to_bytes(command)], capture_output=True, check=False
        ).stdout

    command = f"printf '<%s>' {context}"
    bench = benches(
        local(
            "cmd.run",
            "tgt: a",
            "arg:\n      - |-\n        " + command.replace("X", f"{{{{ {expression} }}}}"),
        )
    )
    try:
        (bound,) = guarded(bench, x=text).args
    except Refused:
        assert "quote" not in expression or "\0" in text or context not in CONTEXTS[:3]
    else:
        assert run(bound) == run(command.replace("X", "WORD")).replace(b"WORD", to_bytes(text))


def named(target, kind, ids):
    matches = compile_target(target, kind, dict)
    return [name for name in sorted(ids) if matches(SimpleNamespace(id=name))]


@given(
    TEXT | st.sampled_from(["web1", "web1,web2", "w", ".*", "a or b", "L@a,b", "not"]),
    st.sampled_from(["glob", "list", "pcre", "compound"]),
)
def test_an_event_names_at_most_the_one_minion_that_it_spells(benches, text, kind):
    (request,) = benches(local("test.ping", "tgt: {{ data.x }}", f"tgt_type: {kind}")).requests(
        data={"x": text}
    )
    try:
        found = named(literal_target(request.target, kind), kind, {"web1", "web2", "a", "b"})
    except (Refused, Invalid):
        found = []
    assert found in ([], [text])
    assert found or text not in ("web1", "a")


def test_the_operators_own_glob_still_globs(benches):
    bench = benches(
        "{% set db = 'db*' %}\n"
        + local("test.ping", "tgt: {{ db if data.x == 'db*' else data.x }}*")
    )
    for text, expected in (("db*", ["db1"]), ("web", ["web1", "web2"]), ("w*", [])):
        target = literal_target(bench.requests(data={"x": text})[0].target, "glob")
        assert named(target, "glob", {"web1", "web2", "db1"}) == expected
    with pytest.raises(Refused, match="empty value"):
        literal_target(bench.requests(data={"x": ""})[0].target, "glob")


@pytest.mark.parametrize(
    ("path", "text", "allowed"),
    [
        ("/srv/{{ data.x }}", "a/b..c", True),
        ("/srv/../tmp/{{ data.x }}", "a", True),
        ("{{ data.x }}", "/etc/hosts", True),
        ("/srv/{{ data.x }}", "../etc", False),
        ("/srv/{{ data.x }}", "a/../..", False),
        ("/srv/.{{ data.x }}/etc", ".", False),
        ("/srv/{{ data.x }}{{ data.x }}/etc", ".", False),
        ("{{ data.x }}/etc", "", False),
    ],
)
def test_an_event_cannot_add_dots_to_a_path(benches, path, text, allowed):
    bench = benches(local("file.touch", "tgt: a", f"args: {{name: '{path}'}}"))
    if allowed:
        assert guarded(bench, x=text).kwargs == {"name": path.replace("{{ data.x }}", text)}
    else:
        with pytest.raises(Refused):
            guarded(bench, x=text)


@pytest.mark.parametrize(
    ("function", "arguments", "value", "reason"),
    [
        ("cmd.run", "{{ data.x | json }}", {"cmd": "id", "runas": "root"}, "choose the argument"),
        ("cmd.run", "{cmd: id, shell: {{ data.x }}}", "/tmp/x", "may not choose"),
        ("cmd.run", "{cmd: id, env: {{ data.x }}}", {"BASH_ENV": "/tmp/x"}, "not its name"),
        ("cmd.run", "{cmd: id, env: {{ data.x }}}", [{"BASH_ENV": "/tmp/x"}], "not its name"),
        ("cmd.run", "{cmd: 'ls /srv/.{{ data.x }}/etc'}", ".", "would add .."),
        ("cmd.run", "{cmd: 'ls /srv/{{ data.x }}'}", "a/../..", "would add .."),
        ("firewall.block", "{address: {{ data.x }}}", "128.0.0.0/1", "wider than /16"),
        ("firewall.block", "{address: {{ data.x }}}", "2000::/3", "wider than /32"),
    ],
)
def test_an_event_cannot_widen_what_an_action_does(benches, function, arguments, value, reason):
    with pytest.raises(Refused, match=reason):
        guarded(benches(local(function, "tgt: a", f"kwarg: {arguments}")), x=value)


def test_an_event_may_name_free_keywords(benches):
    bench = benches(local("test.kwarg", "tgt: a", "kwarg: {{ data.x | json }}"))
    assert guarded(bench, x={"a": "b"}).kwargs == {"a": "b"}


def test_an_events_list_is_a_target_only_where_the_operator_says_list(benches):
    names = {"x": ["web1", "web2"]}
    assert benches(local("test.ping", "tgt: {{ data.x }}")).outcome(data=names) == "refused"
    listed = benches(local("test.ping", "tgt: {{ data.x }}", "tgt_type: list"))
    assert listed.requests(data=names)[0].target == ["web1", "web2"]


def test_text_longer_than_any_name_is_not_compiled_as_a_pattern(benches):
    (request,) = benches(local("test.ping", "tgt: {{ data.x }}*")).requests(data={"x": "*" * 254})
    with pytest.raises(Refused, match="longer than any name"):
        literal_target(request.target, "glob")


def test_an_event_cannot_choose_the_keys_that_a_wheel_function_takes(benches):
    bench = benches("it:\n  wheel.key.delete:\n    - match: {{ data.x }}\n")
    assert guarded(bench, x="*").kwargs == {"match": "[*]"}


def test_only_the_operator_can_write_a_keyword_in_arg(benches):
    bench = benches(local("test.arg", "tgt: a", "arg: ['{{ data.x }}', 'n=5', 'k={{ data.x }}']"))
    (request,) = bench.requests(data={"x": "runas=root"})
    assert (request.args, request.kwargs) == (["runas=root"], {"n": 5, "k": "runas=root"})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("it: {{ data.x }}", {"local.test.ping": [{"tgt": "*"}]}),
        ("it: {{ data.x }}", "caller.test.ping"),
        ("it:\n  local.{{ data.x }}:\n    - tgt: a", "test.ping"),
        ("it:\n  local.test.ping: {{ data.x }}", [{"tgt": "*"}]),
        ("it:\n  local.test.ping:\n    - {{ data.x }}: a", "tgt"),
        ("it:\n  local:\n    - {{ data.x }}\n    - tgt: a", "test.ping"),
        (local("test.ping", "tgt: a", "tgt_type: {{ data.x }}"), "list"),
    ],
)
def test_an_event_cannot_supply_the_structure_of_an_action(tmp_path, text, value):
    assert sls_bench(tmp_path, text).errors
    hidden_from_check = sls_bench(tmp_path, f"{{% if data %}}\n{text}\n{{% endif %}}")
    assert hidden_from_check.outcome(data={"x": value}) == "refused"


@pytest.mark.parametrize(
    "expression",
    [
        "data.__class__",
        "''.__class__.__mro__",
        "data.get.__self__",
        "cycler.__init__.__globals__",
        "'{0.__class__}'.format(data)",
        "data | attr('__class__')",
        "data.items",
        "range(10 ** 9) | list",
        "'x' * data.n",
        "data.n ** data.n",
    ],
)
def test_templates_cannot_reach_python_or_take_all_memory(tmp_path, expression):
    bench = sls_bench(tmp_path, local("test.echo", "tgt: a", f"arg: [{{{{ {expression} }}}}]"))
    assert bench.outcome(data={"n": 10**10}) == "refused"


def test_one_rule_cannot_change_the_event_for_the_next(tmp_path):
    rule = "{name: %s, match: t, where: \"data.pop('x', 0)\", do: {it: caller.test.ping}}"
    bench = rule_bench(tmp_path, f"{rule % 'a'}\n---\n{rule % 'b'}")
    assert [decision.outcome for decision in bench.judge(data={"x": 1})] == ["fired", "fired"]


def test_includes_and_imports_bind_too(tmp_path):
    files = {
        "states/lib.jinja": "{% macro ping(id) %}ping:\n  local.test.ping:\n    - tgt: {{ id }}\n"
        "{% endmacro %}",
        "reactor.d/more.sls": local("test.echo", "tgt: a", "arg: [{{ data.x }}]"),
    }
    text = "{% from 'lib.jinja' import ping %}{{ ping(data.x) }}{% include 'more.sls' %}"
    bench = sls_bench(tmp_path, text, **files)
    for value in ("a\nb: c", "*"):
        ping, echo = bench.requests(data={"x": value})
        assert (ping.target, ping.target.pieces[0].source, echo.args) == (value, "event", [value])


def test_a_missing_field_stops_only_the_action_that_needs_it(tmp_path):
    bench = rule_bench(
        tmp_path,
        """
        name: r
        match: t
        do:
          needs: {caller.test.echo: [{arg: ["{{ data.absent }}"]}]}
          other: caller.test.ping
        """,
    )
    (decision,) = bench.judge()
    assert [action.name for action in decision.actions] == ["other"]
    assert isinstance(fault := decision.faults[0], Invalid)
    assert (fault.at.line, fault.message) == (5, "there is no field 'absent'")
