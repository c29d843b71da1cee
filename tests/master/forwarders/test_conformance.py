"""One suite against every forwarder."""

from contextlib import closing, contextmanager

import pytest

from support import conformance
from support.collectors import Bulk, Hec, Hook
from support.conformance import SUITE, FileTrial, Trial, WebTrial
from support.servers import Kafka, OpenSearch, Rsyslog
from support.site import write
from support.waiting import until

KINDS = ("splunk", "splunk-ack", "elasticsearch", "webhook", "tcp", "tls", "udp", "file", "kafka")
#: A datagram gets no answer, and a file refuses nothing.
CANNOT_HAPPEN = {
    ("udp", conformance.destination_slow),
    ("udp", conformance.destination_throttling),
    ("file", conformance.one_item_refused),
}
CASES = [
    pytest.param(kind, case, store, id=f"{kind}-{case.__name__}-{store}")
    for kind, store in (*((kind, "sqlite") for kind in KINDS), ("splunk", "postgres"))
    for case in SUITE
    if (kind, case) not in CANNOT_HAPPEN
]


def new_trial(kind, site, cleanup):
    if kind == "file":
        return FileTrial(site)
    if kind in ("tcp", "tls", "udp"):
        trial = Trial(site, Rsyslog(site.machine, site.root, kind))
        trial.refused_data = "x" * 70_000
    elif kind == "kafka":
        trial = Trial(site, cleanup.enter_context(closing(Kafka(site.machine))), gzip=True)
        trial.refused_data = "x" * 1_010_000
    else:
        server = {"elasticsearch": Bulk, "webhook": Hook}.get(kind)
        server = server() if server else Hec(acknowledges=kind == "splunk-ack")
        trial = WebTrial(site, cleanup.enter_context(closing(server)), gzip=True)
        trial.drops_repeats = "splunk" not in kind
    return trial


@pytest.mark.parametrize(("kind", "case", "backend"), CASES)
def test_conforms(kind, case, site, cleanup):
    case(new_trial(kind, site, cleanup).start())


class OpenSearchTrial(Trial):
    drops_repeats, refused_data = True, {"an": "object where the mapping has text"}

    def ids(self):
        return [hit["_id"] for hit in self.server.search("trial")]

    @contextmanager
    def throttling(self):
        """As when its disk is nearly full: each item is answered with 429."""
        block = "index.blocks.read_only_allow_delete"
        self.server.call("PUT", "/trial/_settings", {block: True})
        yield
        until(lambda: "429" in str(self.health()["last_error"]))
        self.server.call("PUT", "/trial/_settings", {block: None})


@pytest.mark.timeout(600)
@pytest.mark.backend("sqlite")
@pytest.mark.slow
def test_opensearch_conforms_and_links_a_change_to_its_repair(site, tmp_path):
    """One test, since the server is slow to start."""
    server = OpenSearch(site.machine, tmp_path)
    trial = OpenSearchTrial(site, server, index="trial", format="native", gzip=True).start()
    for case in SUITE:
        case(trial)

    site.master.stop()
    conf = write(tmp_path / "etc/conf", "good\n")
    write(site.master.folder / "states/conf.sls", f"{conf}: {{file.managed: [contents: good]}}")
    action = "{local.state.apply: [tgt: '{{ origin }}', args: {mods: conf}]}"
    site.rule(f"{{name: restore, match: '*/integrity/{conf}', do: {{it: {action}}}}}")
    site.start_master(forwarders={"siem": server.settings})
    site.minion(beacons={"integrity": {"paths": [str(conf)]}})
    write(tmp_path / "new", "evil\n").replace(conf)
    site.await_returns("state.apply")
    assert conf.read_text() == "good\n"

    def documents(**terms):
        query = {"bool": {"filter": [{"term": {k.replace("_", "."): v}} for k, v in terms.items()]}}
        return [hit["_source"] for hit in server.search("logs-sentinel-default", query)]

    until(lambda: site.ask("forwarder.list")[0]["lag"] == 0)
    (change,) = documents(event_action="integrity", file_path=str(conf))
    (decision,) = documents(sentinel_cause=change["event"]["id"], event_action="rule/fired")
    (repair,) = documents(sentinel_cause=change["event"]["id"], event_action="job/ret")
    assert (change["host"]["name"], decision["rule"]["name"]) == ("web1", "restore")
    assert (repair["sentinel"]["function"], repair["event"]["outcome"]) == (
        "state.apply",
        "success",
    )
    assert server.call("GET", "/_data_stream")["data_streams"][0]["name"] == "logs-sentinel-default"
    assert site.ask("forwarder.dead_letters", name="siem") == []
