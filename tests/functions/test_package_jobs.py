"""A package job that a restart cuts off still reports what it changed."""

import pytest

from support.packages import build_configured_deb
from support.site import write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

STATES = """
    first: {pkg.installed: [name: dpkg, refresh: false]}
    demo: {pkg.installed: [sources: [demo: %s], refresh: false]}
    after: {cmd.run: [name: echo changed, onchanges: [pkg: demo]]}
    """


@pytest.fixture
def slow_package(machine, tmp_path):
    """Its script writes output before and after the test lets it go on."""
    machine.throwaway_root().sh("mkdir -p /var/log/apt; rm -f /etc/apt/apt.conf.d/*")
    wait = f"touch {tmp_path}/started; until [ -e {tmp_path}/open ]; do sleep 0.05; done"
    return build_configured_deb(tmp_path, 1, f"echo a; {wait}; seq 30000").split()[-1]


def begin(site, tmp_path, function, *words):
    site.ask("job.run", client="local", function=function, words=words, target="web1", wait=False)
    until((tmp_path / "started").exists, timeout=60)


@pytest.mark.parametrize("how", ["stop", "power cut"])
def test_an_install_reports_its_change(slow_package, site, minion, machine, tmp_path, how):
    begin(site, tmp_path, "pkg.install", f"sources=[{{demo: {slow_package}}}]")
    if how == "stop":
        minion.stop()
    else:
        minion.kill_with_children()
    (tmp_path / "open").touch()
    minion.start()
    (reply,) = site.await_returns("pkg.install", timeout=60)
    assert reply["return"] == {"demo": {"old": "", "new": "1"}}
    assert machine.sh("dpkg --audit") == ""


def test_a_state_sees_the_change_of_a_package(slow_package, site, minion, tmp_path):
    write(site.master.folder / "states/it.sls", STATES % slow_package)
    begin(site, tmp_path, "state.apply", "it")
    minion.stop()
    (tmp_path / "open").touch()
    minion.start()
    (reply,) = site.await_returns("state.apply", timeout=60)
    assert reply["status"] == "ok", reply
    changes = {step["__id__"]: step["changes"] for step in reply["return"].values()}
    assert changes["demo"] == {"demo": {"old": "", "new": "1"}}
    assert changes["after"]["stdout"] == "changed"
