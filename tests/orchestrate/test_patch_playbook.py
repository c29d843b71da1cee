"""The shipped patch playbook, on twelve hosts behind HAProxy, with real packages."""

import shutil
from contextlib import closing

import pytest

from support.programs import require
from support.project import PROJECT
from support.site import Site, write
from support.waiting import until
from support.web_pool import HttpLoad, publish, start_haproxy, web_host

NAMES = [f"web{number:02}" for number in range(1, 13)]


@pytest.mark.slow
def test_a_pool_is_patched_without_a_failed_request(machine, new_machine, tmp_path, cleanup):
    require("haproxy", "dpkg-repack", "dpkg-scanpackages")
    site, repository = Site(machine, tmp_path), tmp_path / "debs/repository"
    folder = site.master.folder
    shutil.copytree(PROJECT / "playbooks", folder / "playbooks")
    rules = (PROJECT / "reactor.d/vuln-patch.yaml").read_text()
    write(folder / "reactor.d/vuln-patch.yaml", rules.replace("mode: observe", "mode: enforce"))
    write(folder / "pillar/top.sls", "base: {'web*': [shop]}")
    write(folder / "pillar/shop.sls", "patch: {check_url: 'http://127.0.0.1:8000/'}")
    # The same tries of the checks, closer together.
    book = folder / "playbooks/patch.yaml"
    book.write_text(book.read_text().replace("interval: 2s", "interval: 0.1s"))
    repository.parent.mkdir()
    publish(repository, "1")
    site.start_master(interface="0.0.0.0", labels={"web*": {"balancers": "lb", "backend": "shop"}})
    hosts, addresses = {name: new_machine() for name in NAMES}, {}
    site.new_minion("lb").start()
    for number, (name, host) in enumerate(hosts.items()):
        addresses[name] = web_host(machine, host, number, repository)
        site.new_minion(name, host, master=f"10.9.{number}.1").start()
    start_haproxy(machine, tmp_path, addresses)
    for name in site.minions:
        site.accept_keys(name)
    for name in site.minions:
        site.await_minion(name)
    customers = cleanup.enter_context(closing(HttpLoad(machine)))

    def installs():
        return {
            name: host.path("/run/installs").read_text().split() for name, host in hosts.items()
        }

    def out_of_pool():
        servers = site.run("lb", "haproxy.list_servers", "shop")["lb"]["return"]
        return [name for name, each in servers.items() if not each["serving"]]

    def members(run):
        return [(each["batch"], each["state"]) for each in run["steps"][0]["wave"]["members"]]

    patch = ("playbook", "run", "patch", "target=web*")
    publish(repository, "2")
    run = site.json(*patch, "packages=shop", "batches=[2, 50%]", status=None)
    assert members(run) == [(n, "updated") for n in (1, 2, 2, 3, 3, 3, 3, 3, 3, 4, 4, 4)], run
    assert (installs(), out_of_pool()) == ({name: ["1", "2"] for name in NAMES}, [])

    publish(repository, "3", "500 Broken", depends="shop-extra")
    run = site.json(*patch, status=1)
    assert members(run) == [(1, "rolled back"), *[(None, "pending")] * 11], run
    assert "the canary web01 failed: verify: check_url gave HTTP 500" in run["reason"]
    before = {name: ["1", "2"] for name in NAMES} | {"web01": ["1", "2", "3", "2"]}
    assert (installs(), out_of_pool()) == (before, [])
    assert hosts["web01"].sh("dpkg-query -W") == "shop\t2\n"

    publish(repository, "4")
    (hold := hosts["web03"].path("/run/hold")).touch()
    site.run("lb", "haproxy.set_state", "web12", "shop", "maint")
    id = site.json(*patch, "--async", "batches=[2, 100%]", "max_down=50%")["id"]
    until(lambda: installs()["web03"][-1] == "4")
    assert "web03" in out_of_pool()
    site.master.kill()
    hold.unlink()
    site.start_master()
    site.await_events(f"sentinel/playbook/{id}/ended", timeout=120)
    run = site.json("playbook", "show", id)
    assert members(run) == [(n, "updated") for n in (1, 2, 2, *[3] * 9)], run
    assert installs() == {name: [*before[name], "4"] for name in NAMES}
    assert out_of_pool() == ["web12"]

    # A scanner's finding starts the same playbook, for its hosts alone.
    publish(repository, "5")
    report = write(tmp_path / "cves.txt", "CVE-2024-6387 critical")
    site.cli("vuln", "import", report, "--minions", "web0[45]")
    site.await_events("sentinel/playbook/*/ended", 4, timeout=120)
    assert [name for name, found in installs().items() if "5" in found] == ["web04", "web05"]

    refused = site.run("lb", "haproxy.drain", "web01", "shop", "min_serving=11")["lb"]["return"]
    assert "would have 10 server(s) serving" in refused
    injected = site.cli("exec", "lb", "haproxy.drain", "web01;shutdown", "shop", status=2)
    assert "not a valid name" in injected.stdout + injected.stderr
    customers.close()
    assert customers.answers.keys() - {(200, "5")} == {(200, "1"), (200, "2"), (200, "4")}, (
        customers.answers
    )
    assert customers.answers.total() > 200
    assert "Traceback" not in site.logs()
