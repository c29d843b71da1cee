"""What the one HTTP client sends, and to whom."""

from contextlib import closing

import pytest

from sentinel.core.http import HttpClient, RequestFailed

from support.website import Website


@pytest.fixture
def website(cleanup):
    website = cleanup.enter_context(closing(Website()))
    website.pages = {"/page": b"hello", "/moved": (302, {"Location": "/page"}, b""), "/never": None}
    return website


def get(url, *, timeout=10, **options):
    with HttpClient(url, timeout=timeout) as client:
        return client.request("GET", url, within=timeout, **options)


def test_no_password_comes_from_netrc_even_after_a_redirect(website, tmp_path, monkeypatch):
    (netrc := tmp_path / "netrc").write_text("default login root password hunter2\n")
    monkeypatch.setenv("NETRC", str(netrc))
    assert get(f"{website.url}/moved", redirects=True).body == b"hello"
    assert [request.headers.get("Authorization") for request in website.requests] == [None, None]


def test_a_redirect_is_followed_only_on_request(website):
    assert get(f"{website.url}/moved").status == 302


def test_plain_http_to_this_host_passes_no_proxy(website, cleanup, monkeypatch):
    proxy = cleanup.enter_context(closing(Website()))
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    assert get(f"{website.url}/moved", redirects=True).body == b"hello"
    assert proxy.requests == []
    get("http://other.invalid/page")
    assert [request.path for request in proxy.requests] == ["http://other.invalid/page"]


@pytest.mark.parametrize(
    ("path", "options", "failure"),
    [
        ("/never", {"timeout": 0.1}, "no answer"),
        ("/page", {"limit": 4}, "too large"),
        ("/page", {"headers": {"X-Token": "hunter2\n"}}, "bad request"),
    ],
)
def test_a_failure_has_its_kind_and_quotes_no_secret(website, path, options, failure):
    with pytest.raises(RequestFailed) as raised:
        get(f"{website.url}{path}?key=hunter2", **options)
    assert raised.value.failure == failure
    assert "hunter2" not in str(raised.value)
