"""Sources on the web, `cp` and `http`."""

import gzip
import hashlib
import json
from contextlib import closing

import pytest

from support.file_cases import by_id, lay_out, tree
from support.salt_programs import salt_call
from support.site import write
from support.website import Website, certificate

BODY = b"payload\n"
SUM = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def web(machine, cleanup):
    site = cleanup.enter_context(closing(Website()))
    site.pages["/app"] = BODY
    return site


def manage(host, **each):
    """Applies one file.managed for each name below /srv/got."""
    states = {
        id: {"file.managed": [{"name": f"/srv/got/{id}"}, *({k: v} for k, v in given.items())]}
        for id, given in each.items()
    }
    write(host.states / "got.sls", json.dumps(states))
    (folder := host.machine.path("/srv/got")).mkdir(exist_ok=True)
    report = by_id(host.call("state.apply", "got", status=None))
    return report, {name: entry[0].encode("latin-1") for name, entry in tree(folder).items()}


def test_a_download_is_checked_against_any_form_of_hash(host, web):
    packed, url = gzip.compress(BODY), f"{web.url}/app"
    web.pages |= {
        "/sums": f"{'0' * 64}  other\n{SUM} *dist/app\n".encode(),
        "/bsd": f"SHA256 (other) = {'0' * 64}\nSHA256 (v2) = {SUM}\n".encode(),
        "/moved": (302, {"Location": "/app"}, b""),
        "/app.gz": (200, {"Content-Encoding": "gzip"}, packed),
    }
    report, files = manage(
        host,
        named={"source": url, "source_hash": f"sha256={SUM}"},
        digits={"source": url, "source_hash": hashlib.sha512(BODY).hexdigest()},
        listed={"source": url, "source_hash": f"{web.url}/sums"},
        other_name={"source": url, "source_hash": f"{web.url}/bsd", "source_hash_name": "v2"},
        second={"source": [{f"{web.url}/gone": SUM}, {url: SUM}]},
        moved={"source": f"{web.url}/moved", "source_hash": SUM},
        trusting={"source": url, "skip_verify": True},
        packed={"source": f"{web.url}/app.gz", "source_hash": hashlib.md5(packed).hexdigest()},
    )
    assert files == dict.fromkeys(report, BODY) | {"packed": packed}, report


def test_a_file_with_the_right_hash_is_not_fetched(host, web):
    host.converges("file.managed", "/srv/app", source=f"{web.url}/app", source_hash=SUM)
    assert len(web.requests) == 1


def test_a_bad_download_leaves_the_old_file_and_tells_no_password(host, web):
    web.pages["/cut"] = (200, {"Content-Length": 100}, BODY)
    url = web.url.replace("//", "//me:hunter2@")
    errors = {
        "wrong": ({"source": f"{url}/app", "source_hash": "0" * 64}, f"has the sha256 {SUM}"),
        "unchecked": ({"source": f"{url}/app"}, "give source_hash"),
        "gone": ({"source": f"{url}/gone?key=hunter2", "skip_verify": True}, "HTTP 404"),
        "cut": ({"source": f"{url}/cut", "skip_verify": True}, "IncompleteRead"),
    }
    lay_out(host.machine.path("/srv/got"), dict.fromkeys(errors, "old"))
    report, files = manage(host, **{id: given for id, (given, _) in errors.items()})
    assert files == dict.fromkeys(errors, b"old")
    for id, (_, words) in errors.items():
        assert (report[id]["result"], words in report[id]["comment"]) == (False, True), report[id]
    assert "hunter2" not in json.dumps(report)


def test_tls_is_verified_and_never_left(host, web, cleanup, tmp_path):
    secure = cleanup.enter_context(closing(Website(authority := certificate(tmp_path))))
    secure.pages = {"/app": BODY, "/down": (302, {"Location": f"{web.url}/app"}, b"")}
    report, files = manage(
        host,
        stranger={"source": f"{secure.url}/app", "skip_verify": True},
        waived={"source": f"{secure.url}/app", "source_hash": SUM, "verify_ssl": False},
        down={"source": f"{secure.url}/down", "skip_verify": True, "verify_ssl": False},
    )
    assert files == {"waived": BODY}
    assert "certificate verify failed" in report["stranger"]["comment"]
    assert "without TLS" in report["down"]["comment"]
    assert not web.requests
    answer = host.call("http.query", f"{secure.url}/app", ca_bundle=str(authority))
    assert answer == {"body": "payload\n"}


def test_http_query_sends_and_decodes(host, web):
    web.pages["/api"] = (201, {"X-Id": "7"}, b'{"ok": true}')
    answer = host.call(
        "http.query",
        f"{web.url}/api",
        "POST",
        *("status=true", "headers=true", "decode=true", "username=me", "password=pw"),
        params={"q": "a b"},
        data={"n": 1},
        header_dict={"content-type": "application/json"},
    )
    assert (answer["status"], answer["dict"], answer["headers"]["X-Id"]) == (201, {"ok": True}, "7")
    host.call("http.query", f"{web.url}/api", method="put", data={"n": 1})
    first, second = web.requests
    assert (first.method, first.path, json.loads(first.body)) == ("POST", "/api?q=a+b", {"n": 1})
    assert first.headers["Authorization"] == "Basic bWU6cHc="
    assert (second.method, second.body) == ("PUT", b"n=1")


def test_http_query_fails_on_a_status_a_size_or_silence(host, web):
    web.pages["/silent"] = None
    assert host.call("http.query", f"{web.url}/gone", status=1)["status"] == 404
    assert "the answer" in host.call("http.query", f"{web.url}/app", max_size=4, status=2)
    assert "timed out" in host.call("http.query", f"{web.url}/silent", timeout=0.2, status=1)


def test_cp_copies_from_the_file_server_and_the_web(host, web):
    lay_out(host.states, {"d/a": "a {{ v }}\n", "d/s/b": "b\n"})
    calls = {
        "cp.get_file": ["salt://d/a", "/srv/got/new/a", {"makedirs": True}],
        "cp.get_dir": ["salt://d/s", "/srv/got"],
        "cp.get_template": ["salt://d/a", "/srv/got/rendered", {"v": 1}],
        "cp.get_url": [f"{web.url}/app", "/srv/got/", {"source_hash": SUM}],
        "cp.get_url:text": [f"{web.url}/app", {"dest": None}],
        "cp.cache_file": ["salt://d/s/b"],
    }
    write(
        host.states / "s.sls",
        json.dumps({"all": {"module.run": [{k: v} for k, v in calls.items()]}}),
    )
    (outcome,) = host.call("state.apply", "s").values()
    files = {name: entry[0] for name, entry in tree(host.machine.path("/srv/got")).items()}
    assert files == {
        "new": "folder",
        "new/a": "a {{ v }}\n",
        "s": "folder",
        "s/b": "b\n",
        "rendered": "a 1\n",
        "app": "payload\n",
    }
    assert outcome["changes"]["cp.get_url:text"] == "payload\n"
    assert host.machine.path(outcome["changes"]["cp.cache_file"]).read_text() == "b\n"


def test_cp_lists_and_reads_as_salt_does(host):
    lay_out(host.states, {"d/init.sls": "{}", "d/s/b.sls": "{}", "dx": "x\n"})
    calls = [
        *("list_master()", "list_master(prefix='d/s')", "list_states()"),
        *("list_master_dirs(prefix='d')", "hash_file('salt://dx')", "get_file_str('salt://dx')"),
        "cache_file('salt://none')",
    ]
    text = "".join(f"{{{{ salt.cp.{call} | json }}}}\n" for call in calls)
    asked = ("slsutil.renderer", str(write(host.states / "t", text)), "default_renderer=jinja")
    assert host.call(*asked) == salt_call(host, *asked)
