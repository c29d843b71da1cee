"""A job's command outlasts its minion, and the job is reported after the restart."""

import psutil
import pytest

from sentinel.core.files import is_locked

from support.site import write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")


class Gate:
    """A command that writes output before and after the test lets it go on."""

    def __init__(self, folder):
        self._started, self._open = folder / "started", folder / "open"
        self.finished = folder / "finished"
        self.command = (
            f"echo before; echo $$ >> {self._started}; until [ -e {self._open} ]; do sleep 0.02; "
            f"done; seq 30000; echo after; touch {self.finished}"
        )

    def starts(self):
        return [*map(int, self._started.read_text().split())] if self._started.exists() else []

    def open(self):
        self._open.touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


def begin(site, gate, function, *words):
    asked = {"client": "local", "function": function, "words": words, "target": "web1"}
    (job,) = site.ask("job.run", **asked, wait=False)
    until(gate.starts)
    return job["jid"]


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("ends", ["while stopped", "after the restart"])
def test_a_command_finishes_and_its_result_is_reported(site, minion, gate, how, ends):
    begin(site, gate, "cmd.run_all", f"{gate.command}; exit 3")
    getattr(minion, how)()
    if ends == "while stopped":
        gate.open()
        until(gate.finished.exists)
    minion.start()
    site.await_minion("web1")
    gate.open()
    (reply,) = site.await_returns("cmd.run_all")
    lines = reply["return"]["stdout"].split()
    assert (reply["retcode"], lines[0], lines[-1], len(lines)) == (3, "before", "after", 30002)
    assert len(gate.starts()) == 1
    until(lambda: not list((minion.state / "job-journals").iterdir()))


def test_a_script_is_not_run_again(site, minion, gate):
    write(site.master.folder / "states/it.sh", gate.command)
    begin(site, gate, "cmd.script", "salt://it.sh")
    minion.stop()
    gate.open()
    minion.start()
    (reply,) = site.await_returns("cmd.script")
    assert (reply["status"], len(gate.starts())) == ("ok", 1)


def write_states(site, gate, folder, first="first"):
    write(
        site.master.folder / "states/it.sls",
        f"""
        {first}: {{cmd.run: [name: echo {first} >> {folder}/log]}}
        file: {{file.managed: [name: {folder}/file, contents: x]}}
        slow: {{cmd.run: [name: '{gate.command}', creates: {gate.finished}]}}
        last: {{cmd.run: [name: echo last >> {folder}/log, onchanges: [file: file]]}}
        """,
    )


def test_a_state_run_goes_on_where_it_was(site, minion, gate, tmp_path):
    write_states(site, gate, tmp_path)
    begin(site, gate, "state.apply", "it")
    minion.stop()
    gate.open()
    minion.start()
    (reply,) = site.await_returns("state.apply")
    assert [bool(step["result"] and step["changes"]) for step in reply["return"].values()] == [
        True
    ] * 4
    assert (tmp_path / "log").read_text().split() == ["first", "last"]
    assert len(gate.starts()) == 1


def restart_during(site, minion, gate, states):
    write(site.master.folder / "states/it.sls", states)
    begin(site, gate, "state.apply", "it")
    minion.stop()
    minion.start()
    site.await_minion("web1")


def test_a_change_before_a_slow_check_still_runs_its_handler(site, minion, gate, tmp_path):
    file = write(tmp_path / "file", "old")
    states = f"""
        edit:
          file.replace: [name: {file}, pattern: old, repl: new, check_cmd: ['{gate.command}']]
        handler: {{cmd.run: [name: touch {tmp_path}/handled, onchanges: [file: edit]]}}
        """
    restart_during(site, minion, gate, states)
    gate.open()
    assert site.await_returns("state.apply")[0]["status"] == "ok"
    assert (tmp_path / "handled").exists()


def test_functions_that_states_call_are_not_repeated(site, minion, gate, tmp_path):
    log = write(tmp_path / "log", "")
    states = f"""
        {{% do salt['file.append']('{log}', 'template') %}}
        both: {{module.run: [file.append: [{log}, module], cmd.run: ['{gate.command}']]}}
        """
    restart_during(site, minion, gate, states)
    gate.open()
    assert site.await_returns("state.apply")[0]["status"] == "ok"
    assert (log.read_text().split(), len(gate.starts())) == (["template", "module"], 1)


def test_another_state_run_waits_for_the_command(site, minion, gate):
    restart_during(site, minion, gate, f"it: {{cmd.run: [name: '{gate.command}']}}")
    assert is_locked(minion.state / "cache/states.lock")
    gate.open()
    assert site.run("web1", "state.single", "test.nop", "name=a")["web1"]["status"] == "ok"
    assert site.await_returns("state.apply")[0]["status"] == "ok"


def test_states_that_have_changed_meanwhile_are_not_applied(site, minion, gate, tmp_path):
    write_states(site, gate, tmp_path)
    begin(site, gate, "state.apply", "it")
    minion.stop()
    write_states(site, gate, tmp_path, first="other")
    gate.open()
    minion.start()
    (reply,) = site.await_returns("state.apply")
    assert reply["status"] == "interrupted"
    assert "exit code 0" in reply["return"] and reply["return"].endswith("after")
    assert (tmp_path / "log").read_text().split() == ["first"]


def test_a_command_from_before_the_restart_can_be_killed(site, minion, gate):
    jid = begin(site, gate, "cmd.run", gate.command)
    minion.stop()
    minion.start()
    site.await_minion("web1")

    def pids():
        return site.run("web1", "saltutil.find_job", jid)["web1"]["return"].get("pids")

    assert until(pids) == gate.starts()
    site.run("web1", "saltutil.kill_job", jid)
    until(lambda: not psutil.pid_exists(gate.starts()[0]))
    assert [each["status"] for each in site.await_returns("cmd.run")] == ["interrupted"]


def test_a_command_that_ends_with_its_host_is_interrupted(site, minion, gate):
    begin(site, gate, "cmd.run", gate.command)
    minion.kill_with_children()
    gate.open()
    minion.start()
    (reply,) = site.await_returns("cmd.run")
    assert (reply["status"], len(gate.starts())) == ("interrupted", 1)


def test_a_job_fails_and_the_next_runs_if_the_command_server_is_killed(site, minion, gate):
    begin(site, gate, "cmd.run", gate.command)
    psutil.Process(gate.starts()[0]).parent().kill()
    (reply,) = site.await_returns("cmd.run")
    assert reply["status"] == "failed" and "may have acted" in reply["return"]
    assert site.run("web1", "cmd.run", "echo again")["web1"]["return"] == "again"
