"""Bulk commands say how far they have got."""

import pytest

from sentinel.core.files import locked

from support.waiting import until


@pytest.mark.backend("sqlite")
@pytest.mark.parametrize("where", ["fleet", "local"])
def test_a_bulk_release_counts_the_leases_that_are_left(site, minion, tmp_path, where):
    for address in ("203.0.113.9", "203.0.113.10"):
        site.run("web1", "firewall.block", address)
    folder, *flags = (site.master.folder,) if where == "fleet" else (minion.folder, "--local")
    with (said := tmp_path / "said").open("w") as output:
        with locked(minion.state / "leases.lock/firewall"):
            argv = ("sentinel", "-c", folder, "lease", "release", "--all", *flags)
            command = site.machine.start(*argv, stderr=output)
            until(lambda: "2 lease(s) still to release" in said.read_text())
        assert command.wait(30) == 0
    assert site.machine.ruleset() == ""
