"""States for a roster's host are rendered on the master, so the host's answers must stay text."""

import base64
import json
import subprocess
import textwrap

import pytest

from support.programs import require
from support.site import Site, write
from support.ssh_hosts import SshHost, roster

SECRET = "for-db1-only"


class Host:
    """A real sshd host, whose file /srv/answer is what the states ask it for."""

    def __init__(self, machine, other, folder):
        self.site, self.ssh = Site(machine, folder), SshHost(other, folder / "keys")
        machine.wire(other, ["10.0.0.1/24"], ["10.0.0.2/24"])
        self.ssh.add_to_known_hosts(self.site)
        roster(self.site, web={"host": "10.0.0.2", "priv": str(self.ssh.priv)})
        self.site.start_master(proxies={"hosts": {"type": "ssh"}})

    def file(self, path):
        return self.ssh.machine.path(path)

    def run(self, *words):
        return self.site.ask("ssh.run", target="web", function=words[0], words=words[1:])[1]

    def apply(self, sls, answer, function="state.apply"):
        self.file("/srv/answer").write_text(answer)
        opening = "{% set answer = salt['file.read']('/srv/answer') %}"
        first, _, rest = textwrap.dedent(sls).partition("\n")
        write(self.site.master.folder / "states/try.sls", f"{first}\n{opening}\n{rest}")
        return self.run(function, "try")

    def written(self):
        return self.file("/srv/out").read_text() if self.file("/srv/out").exists() else ""


@pytest.fixture
def web(machine, new_machine, tmp_path):
    return Host(machine, new_machine(), tmp_path)


@pytest.fixture
def ciphertext(web):
    """Encrypted to the master's key, as in another host's pillar."""
    require("gpg")
    (keys := web.site.master.folder / "gpgkeys").mkdir(0o700)
    gpg = ("gpg", "--homedir", keys, "--batch", "--quiet")
    machine = web.site.machine
    # Without this folder gpg puts its sockets beside the keys, where their paths can be too long.
    machine.sh("mkdir -p /run/user/0")
    machine.run(*gpg, "--passphrase", "", "--quick-generate-key", "pillar", "future-default")
    argv = [*gpg, "--armor", "--encrypt", "-r", "pillar"]
    return subprocess.run(argv, input=SECRET, text=True, capture_output=True, check=True).stdout


def test_a_host_gets_no_state_template_code_or_decryption(web, ciphertext):
    code = "{{ 6 * 7 }}"
    decrypting = "#!yaml|gpg\n" + json.dumps(
        {"x": {"file.managed": [{"name": "/srv/out"}, {"contents": ciphertext}]}}
    )
    added = {"module.run": [{"slsutil.renderer": [{"string": decrypting}]}]}
    plain = "\nnote:\n  test.nop:\n    - name: {{ answer }}"
    encoded = base64.b64encode(b"x\nadded: test.nop").decode()
    replies = {
        "state": web.apply(plain, f"x\nadded: {json.dumps(added)}"),
        "key": web.apply("\n{{ answer }}: test.nop", f"added: {json.dumps(added)} #"),
        "encoded": web.apply(plain.replace("answer", "answer | base64_decode"), encoded),
        "contents": web.apply(
            "\n/srv/out: {file.managed: [contents: {{ answer | json }}, template: jinja]}", code
        ),
        "string": web.apply("\n{{ salt['slsutil.renderer'](string=answer) }}", decrypting),
        "path": web.run("slsutil.renderer", "/srv/answer"),
    }
    shown = {name: str(reply["return"]) for name, reply in replies.items()}
    leaks = {name for name, text in shown.items() if "redacted" in text or SECRET in text}
    assert (leaks, web.written()) == (set(), "")
    for name in ("state", "encoded"):
        assert "try.sls:5: the host's answer has several lines" in shown[name]
    assert [each["__id__"][:8] for each in replies["key"]["return"].values()] == ["added: {"]
    for name in ("contents", "string"):
        assert "host's answer cannot be part of a template" in shown[name]
    assert "would come from the host" in shown["path"]

    web.apply(plain, "x\nadded: test.nop")
    web.site.await_minion("web")
    assert "has several lines" in str(web.site.run("web", "state.apply", "try")["web"]["return"])

    # The file's own message is decrypted, and the host's is not.
    both = "#!jinja|yaml|gpg\n/srv/out: {file.managed: [contents: [OWN, {{ answer | json }}]]}"
    web.apply(both.replace("OWN", json.dumps(ciphertext)), ciphertext)
    assert web.written() == f"{SECRET}\n{ciphertext}"

    # As a pattern, it would keep a thread of the master's busy for ever.
    web.file("/srv/out").write_text("a" * 20 + "\n(a+)+b\n")
    web.apply("\n/srv/out: {file.replace: [pattern: {{ answer | json }}, repl: x]}", "(a+)+b")
    assert web.written() == "a" * 20 + "\nx\n"


def test_a_grain_is_no_structure_or_code_either(web):
    name = r"x:{test.nop: [name: '\x7b']} # {{ 6 * 7 }}"
    web.file("/srv/os-release").write_text(f'ID=debian\nNAME="{name}"\n')
    web.ssh.machine.sh("mount --bind /srv/os-release /etc/os-release")
    sls = """
        {{ grains.osfullname }}:
          file.managed: [name: /srv/out, contents_grains: osfullname, template: jinja]
    """
    assert web.apply(sls, "")["status"] == "ok"
    assert web.written().split() == ["x", "test.nop", "name", "x7b", "6", "*", "7"]


USUAL = """
    {% set lines = answer.splitlines() %}
    {% set disks = salt['cmd.run']('cat /srv/disks') | load_json %}
    {% load_yaml as again %}
    {{ salt['file.read']('/srv/disks') }}
    {% endload %}
    /srv/out:
      file.managed:
        - contents: |
            {{ answer | indent(8) }}
    values:
      test.nop:
        - whole: {{ answer | json }}
        - line: {{ salt['file.read']('/srv/line') }}
        - quoted: "<{{ salt['cmd.run']('cat /srv/line') }}>"
        - number: {{ salt['cmd.run']('echo 4') }}
        - shell: echo {{ lines[2] | quote }} {{ lines | length }}
        - sorted: {{ lines | map('upper') | sort | json }}
        - listed: {{ lines }}
        - found: {{ 'b: 2' in lines and answer.startswith('z') }}
        - split: {{ answer.split(sep=': ', maxsplit=1)[0] }}
        - disk: {{ disks['my disk'].size + again['my disk'].size }}
        - mounts: {{ disks.get('my disk').mounts | json }}
        - keys: {{ disks.keys() | sort | join(';') }}
        - padded: "{{ '%-8s|' % lines[1] }}{{ '%6s' | format(lines[1]) }}"
        - centred: "{{ '{:^8}'.format(lines[1]) }}"
        - document: '{{ disks['my disk'] | json }}'
    {% for line in lines %}
    line {{ loop.index }}: {test.nop: [name: {{ line | yaml_dquote }}]}
    {% endfor %}
"""


def test_salt_files_that_use_an_answer_render_as_on_a_minion(web):
    answer = "z: it's {x}\nb: 2\n- a\n"
    web.file("/srv/line").write_text("one, two (3)\n")
    disks = {"z, disk": {}, "my disk": {"size": 3, "mounts": ["/a b", "[SWAP]"]}, "a, disk": {}}
    web.file("/srv/disks").write_text(json.dumps(disks, indent=1))
    by_ssh = web.apply(USUAL, answer, "state.show_sls")["return"]
    roots = {"base": [str(web.site.master.folder / "states")]}
    minion = web.site.new_minion("web", web.ssh.machine, file_roots=roots)
    assert by_ssh == minion.json("call", "--local", "state.show_sls", "try")["local"]
    assert {"contents": answer} in by_ssh["/srv/out"]["file"]

    # Salt would read these as YAML, or join their lines. To take them as text would be a surprise.
    for place, text, line in (
        ("{{ answer }}", "a: test.nop\nb: test.nop", 3),
        ("a:\n  pkg.installed:\n    - pkgs:\n        {{ answer | indent(8) }}", "- a\n- b", 6),
        ("a:\n  pkg.installed:\n    - pkgs: {{ answer }}", "[a, b]", 5),
        ('a:\n  cmd.run:\n    - name: "echo {{ answer }}"', "a\nb", 5),
    ):
        reply = web.apply(f"\n{place}", text, "state.show_sls")
        assert f"try.sls:{line}: the host's answer" in str(reply["return"])
        assert reply["status"] == "refused"
