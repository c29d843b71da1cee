"""Bad files are refused with file, line, cause and what to do; untidy ones are read."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.cli.main import main
from sentinel.core.config.yamlfile import parse_documents
from sentinel.model.errors import Invalid

from support.project import PROJECT
from support.site import write

RULE, SLS, BEACONS = "reactor.d/r.yaml", "reactor.d/it.sls", "beacons.d/b.yaml"
BOOK = "playbooks/it.yaml"
STEP = "steps:\n  a:\n    caller.test.ping:\n"
FAILED = "sentinel/beacon/*/ssh_auth/failed"
HEAD = "name: r\nmatch: t\n"
DO = "do: {it: caller.test.ping}\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


def action(function, *options):
    return f"{HEAD}do:\n  it:\n    {function}:\n" + "".join(
        f"      - {option}\n" for option in options
    )


BROKEN = [
    ("master", "interface: a\ninterfce: b\n", 2, "did you mean interface?"),
    ("master", "ret_port: 99999\n", 1, "not between 1 and 65535"),
    ("master", "job_ttl: 1\n\njob_ttl: 2\n", 3, "the first is on line 1"),
    ("master", "protected:\n  - office\n", 1, "not an IP address"),
    ("master", "\ntickets: {type: webhook}\n", 2, "url is missing"),
    ("master", "tickets: {url: {env: NOT_SET_ANYWHERE}}\n", 1, "NOT_SET_ANYWHERE is not set"),
    ("master", "tickets: {url: 'ftp://x'}\n", 1, "url must be like"),
    ("master", "notify:\n  chat:\n    type: slak\n", 3, "did you mean slack?"),
    ("master", "forwarders:\n  a: {url: 'http://x'}\n", 2, "type is missing"),
    ("master", "forwarders:\n  a:\n    type: file\n    macth: x\n", 4, "did you mean match?"),
    (
        "master",
        "forwarders:\n  a:\n    type: file\n    where: dta.x\n    path: /a\n",
        4,
        "did you mean data?",
    ),
    ("master", "forwarders:\n  a: {type: webhook, url: 'http://x', secret: '?'}\n", 2, "base64"),
    ("master", "proxies:\n  a: {type: asw}\n", 2, "did you mean aws?"),
    ("cloud.profiles", "a:\n  provider: p\n  imgae: i\n", 3, "did you mean image?"),
    ("cloud.profiles", "a: {extends: b}\nb: {extends: a}\n", 1, "extends itself"),
    ("cloud.maps.d/a.map", "\nsmall: [web1]\n", 2, "there is no profile"),
    ("master", "forwarders: [a]\n", 1, "expected `key: value` lines"),
    ("master", "roles:\n  a:\n    allow: [test.pong]\n", 3, "did you mean test.ping?"),
    ("master", "roles:\n  a:\n    rights: [raed]\n", 3, "did you mean read?"),
    ("master", "roles:\n  viewer: {allow: ['*']}\n", 2, "takes only members"),
    ("master", "publisher_acl:\n  fred: ['(']\n", 2, "not a regular expression"),
    ("master", "publisher_acl_blacklist:\n  user: [a]\n", 2, "did you mean users?"),
    ("master", "api:\n  hooks:\n    a: {token: short}\n", 3, "shorter than 16"),
    ("master", "api:\n  hooks:\n    a: {secret: YWJj, prefix: salt}\n", 3, "outside sentinel/"),
    ("master", "api:\n  oidc: {issuer: 'http://a.test', client_id: a}\n", 2, "https://"),
    ("master", "api:\n  listen: nowhere\n", 2, "not an address and a port"),
    ("master", "reactor:\n  - 'a/*':\n    - /no/such.sls\n", 2, "there is no file /no/such.sls"),
    ("master", "nodegroups:\n  a: web*\n  b: N@c\n", 3, "nodegroup 'c'"),
    ("master", "labels:\n  web1: front\n", 2, "must be an id or a glob"),
    ("minion", "schedule:\n  a:\n    function: test.pong\n    seconds: 1\n", 3, "test.ping?"),
    ("master.d/x.conf", "a:\n\tb: c\n", 2, "not tabs"),
    ("minion", "```yaml\nid: a\n```\n", 1, "take out the ``` lines"),
    ("minion", "id: a\nmaster:\xa0b\nspool_keep: 1\n", 3, "no-break spaces"),
    ("minion", "id: ../x\n", 1, "not a valid name"),
    ("minion", "master_finger: abc\n", 1, "sentinel key -F"),
    ("minion", "- a\n", 1, "one mapping"),
    ("minion", "id: a\n# caf\udce9\n", 2, "save the file as UTF-8"),
    ("minion", "id: a\nmaster: \x00\n", 2, "control character"),
    ("minion", "grains: !!python/object/apply:os.system [id]\n", 1, "is not supported"),
    ("minion", "grains: " + "[" * 50 + "]" * 50, 1, "nested more than 40"),
    ("minion", "grains: " + "[" * 100_000, 1, "nest"),
    ("minion", BOMB, 5, "expands to more than"),
    ("minion", "#" * (5 << 20), None, "larger than 4 MiB"),
    (BEACONS, "ssh_auth: {}\n", 1, "one key, `beacons`"),
    (BEACONS, "beacons:\n  sshauth: {}\n", 2, "did you mean ssh_auth?"),
    (BEACONS, "beacons:\n  ssh_auth: {file: /a, journal: true}\n", 2, "not both"),
    (BEACONS, "beacons:\n  log:\n    - file: a.log\n", 3, "not an absolute path"),
    (
        BEACONS,
        "beacons:\n  log:\n    file: /a\n    tags:\n      t: {regex: '('}\n",
        5,
        "regular expression",
    ),
    (RULE, "name: r\n" + DO, 1, "match is missing"),
    (RULE, HEAD, 1, "do is missing"),
    (RULE, HEAD + "count:\n  at_least: 5\n" + DO, 4, "count: within is missing"),
    (
        RULE,
        HEAD + "count:\n  at_least: 5\n  within: soon\n" + DO,
        5,
        "within: 'soon' is not a duration",
    ),
    (RULE, HEAD + "mode: observ\n" + DO, 3, "did you mean observe?"),
    (RULE, HEAD + "where: data.a ==\n" + DO, 3, "not a valid template"),
    (RULE, HEAD + "where: dta.a\n" + DO, 3, "did you mean data?"),
    (RULE, HEAD + DO + "---\n" + HEAD + DO, 5, "a second rule is called r"),
    (RULE, "name: r\nmatch: *\n" + DO, 2, "not valid YAML"),
    (RULE, f"name: r\nmatch: {FAILED}\n{DO}where: data.adress\n", 4, "did you mean address?"),
    (RULE, f"name: r\nmatch: {FAILED}x\n{DO}", 1, "never sends"),
    (RULE, HEAD + "where: data.a is in_network('10/8')\n" + DO, 3, "not an IP address"),
    (RULE, HEAD + "where: event.time is during('nights')\n" + DO, 3, "not a period"),
    (RULE, HEAD + "where: event.time is during('9-17', zone='Europe/Olso')\n" + DO, 3, "Olso"),
    (RULE, HEAD + "where: event.time is during('9-17', 'Europe')\n" + DO, 3, "a zone like"),
    (RULE, HEAD + "where: event.time is during(9-17)\n" + DO, 3, "put it in quotes"),
    (RULE, HEAD + "where: data.a is like(['a'][1])\n" + DO, 3, "has no element 1"),
    (RULE, HEAD + "where: data.get(key=1, key=2)\n" + DO, 3, "argument repeated"),
    (RULE, HEAD + f"where: {' or '.join(['data.a'] * 2000)}\n" + DO, 3, "nested too deeply"),
    (RULE, HEAD + "where: data.a in lists.admins\n" + DO, 3, "there is no list admins"),
    (RULE, HEAD + "absent: {by: [origin]}\n" + DO, 3, "for is missing"),
    (RULE, "name: r\nsequence: {within: 1, steps: [match: a]}\n" + DO, 2, "2 to 20 steps"),
    (RULE, HEAD + "budget: {minions: many}\n" + DO, 3, "not a number of minions"),
    (RULE, HEAD + DO + "tests:\n  - {name: a, events: []}\n", 5, "expect is missing"),
    (RULE, "reactor: []\n", 1, "rename this one to r.conf"),
    (RULE, action("local.firewall.blok", "tgt: a"), 5, "did you mean firewall.block?"),
    (RULE, action("firewall.block", "tgt: a"), 5, "did you mean local.firewall.block?"),
    (RULE, action("local.firewall.block", "tgt: a"), 5, "needs address"),
    (RULE, action("local.firewall.block", "arg: [192.0.2.1]"), 5, "tgt is missing"),
    (
        RULE,
        action("local.firewall.block", "tgt: a", "address: 192.0.2.1"),
        7,
        "put it under `args`",
    ),
    (
        RULE,
        action("local.firewall.block", "tgt: a", "args: {address: '{{ data.a }}', duration: 0}"),
        5,
        "not a duration",
    ),
    (RULE, action("runner.ticket.open", "titel: a"), 5, "did you mean title?"),
    (RULE, action("local.test.ping", "tgt: '{{ origin | uper }}'"), 6, "did you mean upper?"),
    (RULE, action("local.test.ping", "tgt: {{ origin }}-x"), 6, "put quotes round"),
    (RULE, action("runner.playbook.run", "name: absent"), 5, "no such playbook"),
    (BOOK, "step: {}\n", 1, "did you mean steps?"),
    (BOOK, "\nsteps: [a]\n", 2, "expected 1 to 500 steps"),
    (BOOK, f"inputs:\n  a: txt\n{STEP}", 2, "did you mean text?"),
    (BOOK, f"inputs:\n  a: {{type: int, default: x}}\n{STEP}", 2, "a whole number"),
    (BOOK, f"{STEP}    timeot: 5\n", 4, "did you mean timeout?"),
    (BOOK, f"{STEP}    pause: 5\n", 2, "a step does one thing"),
    (BOOK, "steps:\n  a:\n    pause: 5\n    retry: {attempts: 2}\n", 4, "nothing to retry"),
    (BOOK, "steps:\n  a:\n    wait_for: {match: a}\n    batch: 2\n", 4, "has no batch"),
    (BOOK, f"{STEP}    needs: [b]\n", 4, "there is no step 'b'"),
    (BOOK, f"{STEP}    needs: [b]\n  b: {{pause: 1}}\n", 2, "a needs b needs a"),
    (BOOK, f"{STEP}    when: inputs.go\n", 4, "inputs.go is not known"),
    (BOOK, f"{STEP}  b:\n    needs: []\n    pause: '{{{{ steps.a.result }}}}'", 6, "add a to"),
    (BOOK, f"{STEP}    undo:\n      local.test.ping: []\n", 5, "'undo a': tgt is missing"),
    (BOOK, "steps:\n  a:\n    runner.ticket.opn: []\n", 3, "did you mean ticket.open?"),
    ("states/o.sls", "a:\n  salt.state:\n    - roster: x\n", 3, "the argument 'roster'"),
    (SLS, "{% if data.a %}\na: b\n", 1, "not a valid template"),
    (SLS, "it:\n  local.test.ping:\n    - tgt: {{ data.id }}\n   - arg: []\n", 4, "not valid YAML"),
    (
        SLS,
        "{% if data.a %}\na: caller.test.ping\n{% else %}\n{# x\n #}\n"
        "b:\n  local.lvm.pvcreate:\n    - tgt: a\n{% endif %}\n",
        7,
        "no function 'lvm.pvcreate'",
    ),
    (
        SLS,
        "it:\n  local.test.ping:\n    - tgt: G@a:b\n    - tgt_type: range\n",
        2,
        "'range'",
    ),
    (SLS, "it:\n  local.test.ping:\n    - tgt: a\n    - batch: 5\n", 4, "'batch' is not supported"),
    (SLS, "\n{% set a = salt['cmd.run']('id') %}\n", 2, "salt['cmd.run'] is not supported"),
    (SLS, "#!py\ndef run(): pass\n", 1, "'py' renderer is not supported"),
    (SLS, "\n{% include data.file %}\n", 2, "must be written out"),
    (SLS, "{% filter upper %}{{ data.a }}{% endfilter %}\n", 1, "{% filter %} is not supported"),
]


@pytest.fixture
def command(tmp_path, capfd):
    def run(*words):
        status = main([*words, "-c", str(tmp_path)])
        return status, *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    ("file", "text", "line", "words"), BROKEN, ids=[case[3] for case in BROKEN]
)
def test_a_broken_file_is_refused_with_its_place(tmp_path, command, file, text, line, words):
    if file == SLS:
        write(tmp_path / "reactor.d/map.conf", "reactor: [{t: [it.sls]}]")
    write(path := tmp_path / file, "").write_text(text, errors="surrogateescape")
    status, out, err = command("check", "--out=json")
    (error,) = json.loads(out)["errors"]
    assert (status, error["file"], error["line"]) == (2, str(path), line)
    assert words in err


SHIPPED = PROJECT / "reactor.d/ssh.yaml"
SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "trailing blanks": lambda text: f"{text}\n\n---\n".replace("\ncount", "  \ncount").encode(),
    "capitals": lambda text: (
        text.replace("mode: observe", "Mode: OBSERVE")
        .replace("at_least", "AT_LEAST")
        .replace("- tgt", "- Tgt")
        .encode()
    ),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_rule_reads_the_same_however_it_was_saved(tmp_path, command, save):
    path = write(tmp_path / "reactor.d/SSH.YML", SHIPPED.read_text())
    clean = command("rule", "list", "--out=json")
    path.write_bytes(save(SHIPPED.read_text()))
    assert command("rule", "list", "--out=json") == clean
    assert json.loads(clean[1])[0]["count"]["at_least"] == 5


def test_salts_settings_get_one_notice_and_drop_ins_merge(tmp_path, command):
    write(tmp_path / "minion", "ID: web1\nloop_interval: 5\nmysql.host: x\ngrains: {a: 1, b: 1}\n")
    write(tmp_path / "minion.d/more.conf", "loop_interval: 6\ngrains: {b: 2}\n")
    status, _, err = command("check")
    assert (status, err) == (
        0,
        f"note: {tmp_path}/minion: these Salt settings have no effect: loop_interval, mysql.host\n",
    )
    grains = command("call", "--local", "grains.item", "id", "a", "b", "--out=json")[1]
    assert json.loads(grains) == {"local": {"id": "web1", "a": 1, "b": 2}}


def test_init_makes_a_valid_set_up_with_its_own_keys_and_respects_changes(tmp_path, command):
    assert main(["check", "-c", str(tmp_path / "absent")]) == 2
    assert not (tmp_path / "absent").exists()
    finger = json.loads(command("init", "--out=json")[1])["master_finger"]
    checked = json.loads(command("check", "--out=json")[1])
    assert checked["ok"] and checked["rules"] and checked["beacons"] and checked["sls_files"]
    assert finger in command("key", "-F")[1]
    (tmp_path / "reactor.d/ssh.yaml").unlink()
    unchanged = {"written": [], "updated": [], "kept": [], "master_finger": finger}
    assert json.loads(command("init", "--out=json")[1]) == unchanged
    main(["init", "-c", str(tmp_path / "other")])
    assert command("key", "-F")[1].count(finger) == 1


@pytest.mark.parametrize(
    ("function", "options", "missing"),
    [
        ("local.state.apply", ["tgt: web1", "arg: ['there, absent']"], True),
        ("local.state.sls", ["tgt: web1", "args: {mods: [there, absent]}"], True),
        ("runner.state.orchestrate", ["mods: absent"], True),
        ("local.state.apply", ["tgt: web1", "arg: [there]"], False),
        ("local.state.apply", ["tgt: web1"], False),
    ],
)
def test_check_names_a_state_that_a_rule_applies_and_is_missing(
    tmp_path, command, function, options, missing
):
    write(tmp_path / "master", f"file_roots: {{base: [{tmp_path}/states]}}")
    write(tmp_path / "states/there.sls", "it: test.nop")
    write(tmp_path / RULE, action(function, *options))
    status, _, said = command("check")
    assert status == 0 and "'there'" not in said
    assert ("r.yaml:5: there is no SLS 'absent'" in said) == missing


def test_init_does_not_shadow_the_operators_beacon(tmp_path, command):
    write(tmp_path / "beacons.d/auth.yaml", "beacons: {ssh_auth: {file: /mine}}")
    command("init")
    having = [path.name for path in tmp_path.glob("beacons.d/*") if "ssh_auth" in path.read_text()]
    assert having == ["auth.yaml"]


def test_yaml_keeps_what_only_looks_like_a_number_or_date_as_text():
    text = (
        "[0777, 12:30, 2001:db8::1, 1:2:3:4:5:6:7:8, 2026-01-02, 1e3, 10, -1.5, yes, Off, ~, '5']"
    )
    kept = ["0777", "12:30", "2001:db8::1", "1:2:3:4:5:6:7:8", "2026-01-02", "1e3"]
    assert parse_documents(text, "f") == [[*kept, 10, -1.5, True, False, None, "5"]]
    merged = parse_documents("a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}\n# é\nc: {{ x }}", "f")[0]
    assert (merged["b"], merged["c"]) == ({"x": 1, "y": 2}, "{{ x }}")


@given(
    st.lists(
        st.sampled_from([*"[]{}:,-?*&!|>'\"#%\n \t\\", "a", "<<", "---", "{{", "é"]), max_size=20
    ).map("".join)
)
def test_any_text_parses_or_is_refused_with_a_line(text):
    try:
        assert isinstance(parse_documents(text, "f"), list)
    except Invalid as error:
        assert error.at.line >= 1
