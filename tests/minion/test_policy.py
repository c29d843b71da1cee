"""A minion's policy binds its master, by every way in."""

import json

import pytest

from sentinel.minion.policy import policy_errors

from support.site import append, sentinel, write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")


def under(site, policy, **settings):
    write(site.root / "web1/policy", policy)
    return site.start_master().minion(**settings)


def run(site, *words):
    return site.run("web1", *map(str, words))["web1"]


def assert_refused(site, *calls):
    for words in calls:
        reply = run(site, *words)
        assert reply["status"] == "refused", (words, reply)
        assert "policy refuses" in json.dumps(reply["return"]), (words, reply)


def test_respond_only_reads_and_contains_and_keeps_its_secrets(site):
    minion = under(site, "profile: respond-only")
    mark, key = site.root / "mark", minion.keys / "minion.key"
    (link := site.root / "link").symlink_to(key)
    assert run(site, "firewall.block", "203.0.113.9")["status"] == "ok"
    assert run(site, "lease.release", "203.0.113.9")["status"] == "ok"
    assert run(site, "file.read", minion.folder / "policy")["return"] == "profile: respond-only"
    done = site.cli("exec", "web1", "cmd.run", f"touch {mark}", status=4)
    assert "cmd.run: the profile is respond-only" in done.stdout + done.stderr
    template = f"{{{{ salt['cmd.run']('touch {mark}') }}}}"
    write(site.master.folder / "states/it.sls", template)
    assert_refused(
        site,
        ("file.write", mark, "x"),
        ("state.apply", "it"),
        ("state.show_sls", "it"),
        ("slsutil.renderer", "salt://it.sls"),
        ("schedule.add", "it", "function=test.ping", "seconds=1"),
        ("mine.send", "cmd.run", f"touch {mark}"),
        ("grains.setval", "a", "b"),
        ("beacons.add", "log", f"{{file: {key}}}"),
        *(("file.read", path) for path in (key, link, f"/proc/self/root{key}", "/etc/shadow")),
        ("file.read", "/proc/self/environ"),
        ("ps.proc_info", minion.process.pid, "attrs=[environ]"),
        ("file.contains", key, "a"),
        ("file.grep", site.root, ".", "-r"),
        ("file.find", minion.keys, "grep=."),
        ("cp.get_file_str", key),
        ("slsutil.renderer", key),
        ("forensics.collect", f"paths=[{minion.folder}]"),
        ("contain.quarantine_file", minion.folder / "policy"),
    )
    assert not mark.exists()
    minion.cli("call", "cmd.run", f"touch {mark}")
    assert mark.exists()


def test_pillar_and_pushed_rules_are_bound(site):
    mark, log = site.root / "mark", site.root / "app.log"
    append(log, "start")
    write(site.master.folder / "pillar/top.sls", "base: {'*': [it]}")
    write(
        site.master.folder / "pillar/it.sls",
        f"schedule: {{it: {{function: cmd.run, args: [touch {mark}], seconds: 3600}}}}\n"
        f"mine_functions: {{cmd.run: [touch {mark}]}}",
    )
    site.rule(
        "name: r\nmatch: '*/log/line'\nruns_on: minion\n"
        f"do: {{it: {{local.cmd.run: [tgt: '{{{{ origin }}}}', arg: [touch {mark}]]}}}}"
    )
    beacon = {"file": str(log), "tags": {"line": {"regex": "line"}}}
    minion = under(site, "profile: respond-only", beacons={"log": beacon})
    append(log, "line")
    assert site.await_returns("cmd.run")[0]["status"] == "refused"
    assert site.events("*/rule/r/fired")[0]["data"]["on_minion"] == ["it"]
    assert site.await_events("*/schedule/it/ret")[0]["data"]["status"] == "refused"
    until(lambda: "mine.update: this minion's policy refuses cmd.run" in minion.log())
    assert_refused(site, ("mine.update",))
    assert not mark.exists()


def test_arguments_and_states_are_held_to_what_is_listed(site):
    (free := site.root / "free").mkdir()
    (free / "out").symlink_to(site.root)
    mark = site.root / "mark"
    under(
        site,
        f"""
        allow:
          - state.*
          - schedule.add
          - cmd.run: {{cmd: "echo *"}}
          - file.touch: {{name: "{free}/*"}}
        states: [test.*, module.run, file.managed]
        """,
    )
    touch = f"touch {mark}"
    states = {
        "command": f"cmd.run: [name: {touch}]",
        "onlyif": f"test.nop: [onlyif: {touch}]",
        "unless": f"test.nop: [unless: [{{fun: file.touch, args: [{mark}]}}]]",
        "module": f"module.run: [cmd.run: [{touch}]]",
        "checked": f"file.managed: [name: {free}/a, contents: a, check_cmd: {touch}]",
        "fine": f"file.managed: [name: {free}/a, contents: a]",
    }
    for name, body in states.items():
        write(site.master.folder / f"states/{name}.sls", f"it:\n  {body}")
    assert_refused(
        site,
        *(("state.apply", name) for name in states if name != "fine"),
        ("cmd.run", f"echo a; {touch}"),
        ("cmd.run", f"echo $({touch})"),
        ("cmd.run", "echo a", "env={BASH_ENV: x}"),
        ("file.touch", f"{free}/../mark"),
        ("file.touch", f"{free}/out/mark"),
        ("grains.items",),
    )
    run(site, "schedule.add", "it", "function=cmd.run", f"job_args=[{touch}]", "seconds=3600")
    assert site.await_events("*/schedule/it/ret")[0]["data"]["status"] == "refused"
    assert not mark.exists()
    for words in (("cmd.run", "echo a"), ("file.touch", free / "b"), ("state.apply", "fine")):
        assert run(site, *words)["status"] == "ok", words


def test_the_master_cannot_change_the_policy_and_a_broken_one_refuses_all(site):
    text = "allow: [file.*, cp.*, state.single, contain.*, beacons.*]\nstates: [file.*]\n"
    real, other = write(site.root / "kept/policy", text), write(site.root / "other", "allow: ['*']")
    (folder := site.root / "web1").mkdir()
    (policy := folder / "policy").symlink_to(real)
    (door := site.root / "door").symlink_to(folder)
    minion = site.start_master().minion()
    write(site.master.folder / "states/open", "allow: ['*']")
    assert_refused(
        site,
        *(("file.write", path, "x") for path in (policy, real, door / "policy", folder / "minion")),
        *(("file.remove", path) for path in (policy, real.parent, folder)),
        ("file.append", policy, "x"),
        ("file.copy", other, policy),
        ("file.copy", minion.keys / "minion.key", site.root / "stolen"),
        ("file.rename", other, real),
        ("file.rename", folder, site.root / "aside"),
        ("file.symlink", folder, site.root / "way"),
        ("file.set_mode", real, "0666"),
        ("file.mkdir", folder / "plugins"),
        ("file.mkdir", folder / "minion.d"),
        ("file.write", minion.state / "minion.db", "x"),
        ("cp.get_file", "salt://open", policy),
        ("state.single", "file.managed", f"name={policy}", "source=salt://open"),
        ("state.single", "file.absent", f"name={real}"),
        ("contain.quarantine_file", real),
        ("beacons.add", "log", f"{{file: {real}}}"),
    )
    assert (policy.read_text(), policy.is_symlink()) == (text, True)
    assert run(site, "file.write", other, "x")["status"] == "ok"
    assert run(site, "cp.cache_file", "salt://open")["status"] == "ok"

    real.write_text("profile: respond-only\nalow: []\n")
    assert f"{policy}:2" in run(site, "test.ping")["return"]
    assert f"{policy}:2" in sentinel("check", "-c", folder, status=2).stderr
    real.unlink()
    assert_refused(site, ("test.ping",))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("profile: respond", 1, "respond-only"),
        ("\nallow: [cmd.runn]", 2, "did you mean cmd.run"),
        ("allow:\n  - test.ping\n  - service.start: {nam: a}", 3, "did you mean name"),
        ("allow:\n  - service.start: nginx", 2, "with its arguments"),
        ("states: [test.ping]", 1, "no state function"),
        ("\n\ndeny: [contian.*]", 3, "matches no function"),
        ("unreadable: [secrets]", 1, "absolute"),
    ],
)
def test_a_mistake_has_its_line(tmp_path, text, line, words):
    write(tmp_path / "policy", text)
    (error,) = policy_errors(tmp_path)
    assert (error.at.line, words in str(error)) == (line, True), error
