import os
import shutil
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import zmq
from hypothesis import HealthCheck, settings

from sentinel.core.spool import Spool
from sentinel.core.store.location import open_postgres
from sentinel.core.store.schema import open_sqlite

from support.machine import Machine
from support.peers import Peer
from support.postgres import Postgres
from support.project import OUTSIDE_DATA
from support.receiver import Receiver
from support.releases import NO_HISTORY
from support.site import Site
from support.states import Stateful

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_PROXY"] = "*"
# A minion with the shipped beacons reports only the processes that its test started.
os.environ["SENTINEL_PROCESS_ROOT"] = str(os.getpid())
os.environ.pop("SENTINEL_CONFIG", None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin", "/sbin"]
)
# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

NO_OUTSIDE_DATA = "outside test data"


def pytest_generate_tests(metafunc):
    """Runs a test that uses the master's store once on each `backend`, or on the one it marks."""
    markers = metafunc.definition.iter_markers("parametrize")
    if "backend" in metafunc.fixturenames and not any("backend" in m.args[0] for m in markers):
        chosen = metafunc.definition.get_closest_marker("backend")
        metafunc.parametrize("backend", chosen.args if chosen else ["sqlite", "postgres"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI, a test of a real component must not be skipped."""
    report = yield
    is_excused = any(why in str(report.longrepr) for why in (NO_OUTSIDE_DATA, NO_HISTORY))
    if report.skipped and os.environ.get("CI") and not is_excused:
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture
def shared_data():
    if not OUTSIDE_DATA.is_dir():
        pytest.skip(f"{NO_OUTSIDE_DATA} is not in {OUTSIDE_DATA}")
    return OUTSIDE_DATA


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_machine(cleanup):
    if os.geteuid() != 0:
        pytest.skip("making namespaces needs root")
    for program in ("unshare", "nsenter", "ip", "nft"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    return lambda: cleanup.enter_context(closing(Machine()))


@pytest.fixture
def machine(new_machine, cleanup):
    """The test's own sockets are on this machine too."""
    machine = new_machine()
    cleanup.enter_context(machine.inside())
    return machine


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server.start()


@pytest.fixture
def database(backend, request):
    """The name of a new database on the shared server; None when the test is on SQLite."""
    if backend == "sqlite":
        yield None
        return
    server = request.getfixturevalue("postgres")
    yield (name := server.create())
    server.drop(name)


@pytest.fixture
def store_url(database, request):
    return request.getfixturevalue("postgres").url(database) if database else "sqlite"


@pytest.fixture
def site(store_url, machine, tmp_path):
    site = Site(machine, tmp_path)
    site.master.configure(store=store_url)
    yield site
    logs = site.logs()
    print(logs)
    assert "Traceback" not in logs


@pytest.fixture
def minion(site):
    """The minion web1, accepted by the site's master. Both are running."""
    return site.start_master().minion()


@pytest.fixture
def host(machine, tmp_path):
    return Stateful(machine, tmp_path / "minion")


@pytest.fixture
def receiver(machine, cleanup):
    return cleanup.enter_context(closing(Receiver()))


@pytest.fixture
def open_store(store_url, tmp_path, cleanup):
    """Opens the test's one master store, as often as it is called."""

    def open_it():
        if store_url == "sqlite":
            return cleanup.enter_context(closing(open_sqlite(tmp_path / "master.db", "master")))
        return cleanup.enter_context(closing(open_postgres(store_url)))

    return open_it


@pytest.fixture
def store(open_store):
    return open_store()


@pytest.fixture
def minion_store(tmp_path, cleanup):
    return cleanup.enter_context(closing(open_sqlite(tmp_path / "minion.db", "minion")))


@pytest.fixture
def spool(minion_store, tmp_path):
    return Spool(minion_store, "web1", 1 << 20, tmp_path / "reserve")


@pytest.fixture
def serve(machine, cleanup):
    """Starts a stand-in on the test's machine."""
    return lambda kind, **options: cleanup.enter_context(closing(kind(**options)))


@pytest.fixture
def new_peer(machine, cleanup):
    context = zmq.Context()
    context.max_sockets = 4096
    cleanup.callback(context.destroy, linger=0)
    return lambda name: Peer(context, name)


@pytest.fixture
def accepted_peer(site, new_peer):
    def make(name):
        peer = new_peer(name)
        peer.enrol()
        site.accept_keys(name)
        return peer

    return make
