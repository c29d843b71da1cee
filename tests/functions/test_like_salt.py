"""The same files through Salt and through Sentinel."""

import json
import random
import re

import pytest

from support.salt_programs import salt_call
from support.site import write

FUNCTIONS = ["succeed_with_changes", "succeed_without_changes"] * 2 + [
    "fail_without_changes",
    "fail_with_changes",
]
REQUISITES = [
    *("require", "watch", "onchanges", "onfail"),
    *("require_any", "watch_any", "onchanges_any", "onfail_any", "onfail_all"),
    *("require_in", "watch_in", "onchanges_in", "onfail_in", "prereq", "prereq_in", "listen"),
]
NOT_RUN = re.compile("not run|no changes detected|requisite failed", re.IGNORECASE)


def group(chance, number):
    """A few states, each with a requisite on earlier ones, written in any order."""
    ids = [f"g{number}s{n}" for n in range(4)]
    arguments = {id: {} for id in ids}
    for position, id in enumerate(ids[1:], 1):
        requisite = chance.choice(REQUISITES)
        earlier = chance.sample(ids[:position], chance.randint(1, min(2, position)))
        if requisite in ("prereq", "prereq_in") and position > 1:
            requisite = "require"
        if requisite == "listen":
            arguments[id]["listens"] = True
        backwards = requisite.endswith("_in") != requisite.startswith("prereq")
        for other in earlier:
            holder, named = (other, id) if backwards else (id, other)
            entry = (
                {"test": named}
                if "_in" in requisite or requisite == "listen"
                else chance.choice([named, {"test": named}, {"id": named}])
            )
            arguments[holder].setdefault(requisite, []).append(entry)
    chance.shuffle(ids)
    functions = {
        id: "succeed_without_changes"
        if arguments[id].pop("listens", 0)
        else chance.choice(FUNCTIONS)
        for id in ids
    }
    return {id: {f"test.{functions[id]}": [{k: v} for k, v in arguments[id].items()]} for id in ids}


def summary(report):
    assert isinstance(report, dict), report
    return {
        key: (each["result"], bool(each["changes"]), bool(NOT_RUN.search(each["comment"])))
        for key, each in report.items()
    }


def order(report):
    return " ".join(
        each["name"] for each in sorted(report.values(), key=lambda e: e["__run_num__"])
    )


def differs_on_purpose(step, steps, outcomes):
    """The cases that docs/manage-hosts/states.md lists."""

    def named(*requisites):
        entries = (entry for requisite in requisites for entry in step.get(requisite, []))
        return [
            entry if isinstance(entry, str) else next(iter(entry.values())) for entry in entries
        ]

    inverse = {"test": step["name"]}
    watches = named("watch", "watch_any") or any(inverse in s.get("watch_in", []) for s in steps)
    goes_first = named("prereq") or any(inverse in s.get("prereq_in", []) for s in steps)
    any_of = named("require_any", "watch_any", "onfail", "onfail_any")
    return ((watches or goes_first) and step["fun"].startswith("fail")) or any(
        outcomes[other][2] for other in any_of
    )


def test_generated_requisites_end_as_in_salt(host):
    chance = random.Random(4)
    states = {id: body for number in range(200) for id, body in group(chance, number).items()}
    write(host.states / "many.sls", json.dumps(states, indent=1))
    ours = summary(host.call("state.apply", "many", status=1))
    theirs = summary(salt_call(host, "state.apply", "many"))
    steps = host.call("state.show_low_sls", "many")
    outcomes = {key.split("_|-")[1]: outcome for key, outcome in ours.items()}
    odd = {step["name"][:-2] for step in steps if differs_on_purpose(step, steps, outcomes)}
    compared = [key for key in ours | theirs if key.split("_|-")[2][:-2] not in odd]
    assert [(key, ours.get(key)) for key in compared if ours.get(key) != theirs.get(key)] == []
    assert len(compared) > 500
    assert len({ours[key] for key in compared}) >= 5


TREE = {
    "top.sls": """
        base:
          '*': [app]
          'web* and G@role:front': [extra]
          'role:back': [{match: grain}, absent]
        """,
    "app/init.sls": """
        include: [.parts.one, .two]
        extend:
          one: {test: [{comment: extended}, {require: [{test: late}]}]}
          two: {test.fail_without_changes: []}
        exclude: [{id: unwanted}]
        listed:
          test.succeed_without_changes:
            - names: [b, a, {c: [{comment: own}, {order: 1}]}, a]
            - comment: {{ sls }} {{ tpldir }} {{ slspath }}
        last: {test.nop: [{order: last}]}
        late:
          test:
            - succeed_with_changes
            - require: [{test: last}]
            - require: [{sls: app.parts.one.helper}]
        first: {test.nop: [{order: first}]}
        borrower: {test.succeed_without_changes: [{use: [{test: lender}]}]}
        lender: {test.succeed_without_changes: [{comment: lent}]}
        wild: {test.succeed_without_changes: [{watch: [{test: 'hel?er'}]}]}
        only: {test.succeed_with_changes: [{onlyif: ['true', 'false']}]}
        partly: {test.succeed_with_changes: [{unless: ['true', 'false']}]}
        wholly: {test.succeed_with_changes: [{unless: [{fun: grains.get, args: [role]}]}]}
        needy: {test.nop: [{require: [far, near]}]}
        between: test.nop
        near: test.nop
        far: {test.nop: [{require: [farther]}]}
        farther: test.nop
        made: {test.succeed_with_changes: [{creates: /etc}]}
        checked: {test.succeed_with_changes: [{check_cmd: ['false']}]}
        """,
    "app/parts/one/init.sls": """
        include: [.helper, ...two]
        one: {test.succeed_without_changes: [{comment: plain}]}
        """,
    "app/parts/one/helper.sls": "helper: test.nop\nunwanted: test.fail_without_changes\n",
    "app/two.sls": "two: {test.succeed_without_changes: []}\n",
    "extra.sls": "#!yaml\n'{{ extra }}': test.nop\n",
}


def test_a_tree_is_compiled_and_ordered_as_in_salt(host):
    host.node.configure(grains={"role": "front"})
    for name, text in TREE.items():
        write(host.states / name, text)
    assert host.call("state.show_top") == salt_call(host, "state.show_top")
    ours, theirs = host.call("state.highstate", status=1), salt_call(host, "state.highstate")
    assert summary(ours) == summary(theirs)
    told = [key for key in ours if "without_changes" in key and "wild" not in key]
    assert [ours[key]["comment"] for key in told] == [theirs[key]["comment"] for key in told]
    assert order(ours) == order(theirs)


EXPRESSIONS = r"""
salt['pillar.get']('a:list:1') ; salt.pillar.get('a:ports:22') ; salt['pillar.get']('a:pairs:y')
salt['pillar.get']('none', 'd') ; salt['pillar.get']('a', {'z': 1, 'ports': {1: 2}}, merge=True)
salt['pillar.get']('a:list', ['w', 'x'], merge=True) ; salt['config.get']('a:list')
salt['config.get']('role') ; salt['config.get']('id') ; salt['config.get']('no:such', [])
salt['config.get']('both', merge='recurse') ; salt['grains.get']('both:g') ; pillar.scalars
salt['grains.filter_by']({'fr*': {'a': 1}, 'z': {'a': 0, 'b': 0}}, 'role', {'c': 1}, base='z')
salt['grains.filter_by']({'x': 1, 'default': 2}, 'role') ; salt['grains.filter_by']({'x': 1}, 'no')
salt['slsutil.merge']({'a': [1], 'b': {'c': 1}}, {'a': [1, 2], 'b': {'d': 1}}, merge_lists=True)
salt['slsutil.merge']({'b': {'c': 1}}, {'b': {'d': 1}}, strategy='overwrite')
salt['slsutil.merge']({'b': 1, 'c': 1}, {'b': 2}, strategy='list')
salt['defaults.merge']({'a': {'b': 1}}, {'a': {'c': 2}})
salt['defaults.update']({'n': {'a': 1}}, {'b': 2})
salt['slsutil.serialize']('yaml', {'b': [1], 'a': 'x'}, default_flow_style=False)
salt['slsutil.serialize']('json', {'a': 1}) ; salt['slsutil.renderer'](string='a: {{ 1 + 1 }}')
'pillar.get' in salt ; 'no.such' in salt ; {'b': [1, None], 'a': 'é: x'} | yaml
{'b': [1], 'a': True} | yaml(False) ; 'text' | yaml ; {'b': 'é', 'a': 1} | json
{'b': '<é>', 'a': 1} | tojson ; 'a"b' | yaml_encode ; None | yaml_encode ; "a'b" | yaml_squote
'a"b' | yaml_dquote ; 'a: [1, 010]' | load_yaml ; '{"a": 1}' | load_json ; 'Yes' | to_bool
'no' | to_bool ; 2 | to_bool ; [] | to_bool ; '1.5' | to_num ; "a b'" | quote
'ab' | regex_replace('(a)', '\\1\\1') ; 'ab' | regex_search('(b)') ; 'ab' | regex_match('b')
'a.b' | regex_escape ; 'ab' is match('A', ignorecase=True) ; [1, 1, 2] | unique ; [1, 2] | avg
[1, 2] | union([2, 3]) ; [1, 2] | intersect([2]) ; [1, 2] | difference([2]) ; [3, 1] | min
[1, 2] | symmetric_difference([2, 3]) ; [1, [2, [None, 3]]] | flatten ; [1, [2, [3]]] | flatten(1)
'a' | sequence ; [1] | is_list ; 'a' | is_iter ; ['b', 'A'] | sorted_ignorecase
{} | set_dict_key_value('a:b', 1) ; {'a': [1]} | append_dict_key_value('a', 2) ; 'a' | md5
'a' | sha256 ; 'a' | base64_encode ; 'YQ==' | base64_decode ; 'a' | uuid ; 'a' | hmac_compute('k')
'192.0.2.1' | is_ipv4 ; ['192.0.2.1', 'x', '::1'] | ipv6 ; '::1' | ipwrap
'192.0.2.0/30' | network_hosts ; '192.0.2.0/30' | network_size ; '/a' | path_join('b', 'c')
1040814000 | strftime('%Y') ; [True, False] | exactly_one_true ; {'a': {'b': 1}} | traverse('a:b')
imported ; loaded ; text ; near.where ; shared ; sls ; tpldir ; tplfile ; slspath ; sls_path
saltenv ; opts['id'] ; grains['os_family']
"""
SCALARS = (
    "0644, 0, 08, 0x1f, 1_000, 12:30, 1.0, 1., 1e3, 1.0e+3, yEs, On, ~, 2020-01-02, '::1', -1, "
    "+1, .5"
)


def test_jinja_and_pillar_give_what_they_give_in_salt(host):
    expressions = [
        each.strip() for line in EXPRESSIONS.strip().split("\n") for each in line.split(" ; ")
    ]
    host.node.configure(grains={"role": "front", "both": {"g": 1, "same": "grain"}})
    write(host.pillar / "top.sls", "base: {'*': [a, b], 'db*': [absent]}")
    write(
        host.pillar / "a/init.sls",
        """
        include: [.deep, {placed: {key: 'x:y', defaults: {given: 5}}}]
        a: {list: [x, y], ports: {22: ssh}, pairs: [{x: 1}, {y: 2}], wins: own}
        """,
    )
    write(host.pillar / "a/deep.sls", "a: {wins: included, deep: {{ grains.id }}}")
    write(host.pillar / "placed.sls", "value: {{ given }}")
    write(
        host.pillar / "b.sls",
        f"a: {{ports: {{80: http}}}}\nboth: {{p: 1, same: p}}\nscalars: [{SCALARS}]",
    )
    write(host.states / "d/data.yaml", "made: {{ grains.id }}\n")
    write(host.states / "d/near.jinja", "{% set where = tpldir %}")
    write(host.states / "d/e/shared.jinja", "{% set shared = tpldir %}")
    head = """\
{% import_yaml 'd/data.yaml' as imported %}{% import_text 'd/data.yaml' as text %}
{% load_yaml as loaded %}a: [{{ 1 + 1 }}]{% endload %}
{% import './near.jinja' as near %}{% from 'd/e/shared.jinja' import shared with context %}
it:
  test.nop:
"""
    lines = (f"    - e{n}: {{{{ ({each}) | json }}}}\n" for n, each in enumerate(expressions))
    write(host.states / "d/init.sls", head + "".join(lines))
    assert host.call("pillar.items") == salt_call(host, "pillar.items")
    theirs = salt_call(host, "state.show_sls", "d")
    assert isinstance(theirs, dict), theirs
    compared = zip(
        expressions,
        host.call("state.show_sls", "d")["it"]["test"],
        theirs["it"]["test"],
        strict=False,
    )
    assert [(each, ours, salts) for each, ours, salts in compared if ours != salts] == []


@pytest.mark.parametrize(
    "settings", [{"pillar_merge_lists": True}, {"pillar_source_merging_strategy": "overwrite"}]
)
def test_pillar_merges_as_in_salt(host, settings):
    host.node.configure(**settings)
    write(host.pillar / "top.sls", "base: {'*': ['part.*']}")
    write(host.pillar / "part/a.sls", "k: {list: [1, 2], a: 1}")
    write(host.pillar / "part/b.sls", "k: {list: [2, 3], b: 1}")
    assert host.call("pillar.items") == salt_call(host, "pillar.items")
