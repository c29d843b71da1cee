"""The servers' parsers, a user's own, and formats that a user has defined."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentinel.beacons.definitions import define
from sentinel.beacons.services.format_strings import FormatString
from sentinel.beacons.services.parser_files import built_in_names, read_parser
from sentinel.beacons.services.samples import sample_errors
from sentinel.beacons.services.server_settings import ServerSettings
from sentinel.model.errors import Place
from sentinel.plugin.beacons import Line

from support.project import PROJECT
from support.requests import access_line
from support.site import append, json_lines, sentinel, write

SERVERS = "apache caddy dovecot exim haproxy mysql nginx openvpn postfix postgresql traefik vsftpd"
CLIENT, OTHER = "203.0.113.9", "198.51.100.77"
STAMP = "01/Jan/2027:01:12:43 +0000"


def beacon(name, **options):
    return define(name, options, Place(name)).input


def fields(name, text, **options):
    return beacon(name, **options).open_parser(None).fields(Line(text, ""), 1.8e9)


@pytest.mark.parametrize("name", SERVERS.split())
def test_each_parser_reads_its_samples(name):
    samples = read_parser(name).samples
    assert any(sample.get("event") for sample in samples)
    assert list(map(str, sample_errors(beacon(name), samples, Place(name)))) == []


def test_there_is_no_other_parser():
    assert built_in_names() == tuple(SERVERS.split())


@pytest.mark.parametrize("name", SERVERS.split())
def test_a_quotation_by_another_program_is_no_event(name):
    parser = beacon(name).open_parser(None)
    for sample in read_parser(name).samples:
        for text in sample["line"] if isinstance(sample["line"], list) else [sample["line"]]:
            for prefix in ("Jan  1 01:00:00", "2027-01-01 01:00:00", "2027-01-01T01:00:00+00:00"):
                for program in ("shop[7]", "shop"):
                    assert parser.fields(Line(f"{prefix} web1 {program}: {text}", ""), 0) is None
    assert parser.unparsed == 0


@pytest.mark.parametrize(
    "wrap",
    [
        "Jan  1 01:12:43 web1 nginx: {}".format,
        "2027-01-01T01:12:43.1Z stdout F {}".format,
        lambda text: json.dumps(
            {"log": f"{text}\n", "stream": "stdout", "time": "2027-01-01T01:12:43Z"}
        ),
        lambda text: json.dumps({"message": text, "host": "web1"}),
    ],
)
def test_parsed_prints_each_request_in_any_envelope(tmp_path, wrap):
    append(
        log := tmp_path / "log",
        wrap(access_line(CLIENT, "/a?b=c")),
        wrap(access_line(OTHER, "/.env")),
    )
    done = sentinel("-c", tmp_path, "beacon", "replay", "nginx", log, "--parsed")
    found = [
        [each[key] for key in ("address", "status", "method", "path")]
        for each in json_lines(done.stdout)
    ]
    assert found == [[CLIENT, 200, "GET", "/a"], [OTHER, 200, "GET", "/.env"]]
    (event,) = json_lines(sentinel("-c", tmp_path, "beacon", "replay", "nginx", log).stdout)
    assert event["tag"].endswith("/nginx/request/secret")


def test_the_wrong_beacon_for_a_log_is_an_error(tmp_path):
    append(log := tmp_path / "log", *[access_line(CLIENT, "/")] * 3)
    done = sentinel("-c", tmp_path, "beacon", "replay", "caddy2", log, status=2)
    assert "did you mean caddy?" in done.stderr
    done = sentinel("-c", tmp_path, "beacon", "replay", "postfix", log, status=1)
    assert f"{log}:1: the format of this line is unknown" in done.stderr


FORMATS = [
    (
        "nginx",
        "$time_iso8601|$status|$remote_addr|$request",
        f"2027-01-01T01:12:43+00:00|404|{CLIENT}|GET /a HTTP/1.1",
    ),
    (
        "nginx",
        "$remote_addr:$remote_port $request_method $request_uri $status",
        f"{CLIENT}:4022 GET /a 404",
    ),
    (
        "nginx",
        '${remote_addr} $upstream_addr "$request" $status $http_user_agent $request_time',
        f'{CLIENT} 10.0.0.1:80, 10.0.0.2:80 "GET /a HTTP/2.0" 404 A b (c) 0.1',
    ),
    (
        "nginx",
        '{"ip":"$remote_addr","r":"$request","s":$status,"a":"$http_user_agent"}',
        f'{{"ip":"{CLIENT}","r":"GET /a HTTP/1.1","s":404,"a":"x\\",\\"ip\\":\\"{OTHER}"}}',
    ),
    (
        "nginx",
        "ip=$remote_addr\tmethod=$request_method\tpath=$uri\tstatus=$status",
        f"ip={CLIENT}\tmethod=GET\tpath=/a\tstatus=404",
    ),
    (
        "apache",
        '%v:%p %a %l %u %t "%r" %>s %O %D',
        f'example.org:443 {CLIENT} - "" [{STAMP}] "GET /a HTTP/1.1" 404 1 2',
    ),
    (
        "apache",
        "%{%Y-%m-%d %H:%M:%S}t %h %m %U%q %>s 100%%",
        f"2027-01-01 01:12:43 {CLIENT} GET /a?b 404 100%",
    ),
]


@pytest.mark.parametrize(("name", "log_format", "line"), FORMATS)
def test_a_format_that_the_user_has_defined(name, log_format, line):
    found = fields(name, line, log_format=log_format)
    assert [found[key] for key in ("address", "method", "path", "status")] == [
        CLIENT,
        "GET",
        "/a",
        404,
    ]


@pytest.mark.parametrize(("name", "log_format", "line"), FORMATS)
def test_a_format_reads_what_it_writes(name, log_format, line):
    string = FormatString(name, log_format)
    values = {"address": CLIENT, "request": "GET /a HTTP/1.1", "status": "404", "method": "GET"}
    assert string.read(string.write(values | {"path": "/a", "target": "/a"}))["address"] == CLIENT


#: What a client can put in a header, as nginx logs it.
HEADERS = st.lists(
    st.sampled_from(
        [OTHER, " ", "-", ",", f"[{STAMP}]", "\\x22", "GET / HTTP/1.1", "200", "|", "a"]
    ),
    max_size=12,
).map("".join)


@settings(max_examples=400)
@given(HEADERS, HEADERS)
def test_no_header_makes_another_address_the_client(header, user):
    user, rest = user.replace(":", "") or "-", f'[{STAMP}] "GET /.env HTTP/1.1" 404 1'
    for parser, line in (
        (_PLAIN, f'{CLIENT} - {user} {rest} "{header}" "{header}" "{header}"'),
        (_HEADER_FIRST, f"{header} {CLIENT} - {user} {rest}"),
    ):
        assert (parser.fields(Line(line, ""), 0) or {"address": CLIENT})["address"] == CLIENT


_PLAIN = beacon("nginx").open_parser(None)
_HEADER_FIRST = beacon(
    "nginx",
    log_format='$http_x_forwarded_for $remote_addr - $remote_user [$time_local] "$request" '
    "$status $body_bytes_sent",
).open_parser(None)


def test_nginx_settings_are_read_as_people_write_them(tmp_path):
    write(
        tmp_path / "nginx.conf",
        """
        http {  # log_format commented '$a';
            log_format short escape=json '$remote_addr #'
                "\\"$request\\";" ${status};
            include sites/*.conf; include nginx.conf;
        }
        """,
    )
    sites = "server { access_log /a.log short buffer=1k;\r\n access_log /b.log; access_log off; }"
    write(tmp_path / "sites/a.conf", sites)
    found = ServerSettings(
        read_parser("nginx"), [f"nginx: master process nginx -c {tmp_path}/nginx.conf"]
    )
    assert found.formats["/a.log"] == ['$remote_addr #"$request";${status}']
    assert found.formats["/b.log"][0].startswith("$remote_addr - $remote_user")
    assert found.doubt is None
    write(tmp_path / "sites/b.conf", "set_real_ip_from 0.0.0.0/0;")
    assert (
        "any client can write"
        in ServerSettings(read_parser("nginx"), ["-c", f"{tmp_path}/nginx.conf"]).doubt
    )


def test_apache_settings_are_read_as_people_write_them(tmp_path):
    write(tmp_path / "httpd.conf", 'IncludeOptional sites\nlogformat "%a \\\n\\"%r\\" %>s" short\n')
    write(
        tmp_path / "sites/a.conf",
        '\tCustomLog ${LOGS}/a.log short env=x\r\nCustomLog b.log "%h %>s"\n',
    )
    found = ServerSettings(read_parser("apache"), ["-f", f"{tmp_path}/httpd.conf"], {"LOGS": "/l"})
    assert (found.formats["/l/a.log"], found.formats[f"{tmp_path}/b.log"]) == (
        ['%a "%r" %>s'],
        ["%h %>s"],
    )


def manual_example():
    page = (PROJECT / "docs/detect/parsers.md").read_text()
    return page.partition("```yaml\n")[2].partition("```")[0]


SHOP_LINE = f'2027-01-01 10:00:00 WARN login failed for "ann" from {CLIENT}'


def test_a_users_parser_needs_no_python(watcher):
    parser = write(watcher.folder / "parsers.d/shop.yaml", manual_example())
    assert "no problems" in sentinel("-c", watcher.folder, "check").stdout
    append(log := watcher.files / "shop.log", "start")
    watcher.start(shop={"file": str(log)})
    append(log, SHOP_LINE)
    (event,) = watcher.take()
    assert (event.tag, event.data["source"]) == ("sentinel/beacon/web1/shop/login/failed", CLIENT)

    # A broken edit is reported, and the last good version goes on, also after a restart.
    parser.write_text(manual_example().replace("<address>", "<address>("))
    assert "shop.yaml:" in watcher.await_notices("config/refused")[0]["file"] + ":"
    watcher.start()
    append(log, SHOP_LINE)
    assert watcher.change()["user"] == "ann"


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("messages:", "mesages:", "shop.yaml:5: unknown key 'mesages'"),
        (
            "<address>",
            "<HOST>",
            "shop.yaml:6: beacon shop: messages: pattern: <HOST> has no meaning",
        ),
        ("<address>", r"(?P<ip>\S+)", "login/failed needs the client's address"),
        ("<message>", "(?P<text>.*)", "no format has a message"),
        ("P<user>", "P<source>", "a field cannot be called source"),
        ("user: ann", "user: bob", "sample: user should be 'bob', but is 'ann'"),
        ("WARN login", "WARN: login", "sample: no format or message matches this line"),
        ("event: login/failed\nsamples", "event: login failed\nsamples", "is not the end of a tag"),
        ("  - pattern: '<time>", "    pattern: '<time>", "formats: expected a list"),
    ],
)
def test_a_mistake_in_a_parser_is_named_with_its_line(tmp_path, old, new, error):
    assert old in manual_example()
    write(tmp_path / "parsers.d/shop.yaml", manual_example().replace(old, new))
    assert error in sentinel("-c", tmp_path, "check", status=2).stderr


def test_an_event_that_is_almost_a_known_one_is_noted(tmp_path):
    write(tmp_path / "parsers.d/shop.yaml", manual_example().replace("login/", "login_"))
    notice = "shop.yaml:6: no built-in rule matches login_failed; did you mean login/failed?"
    assert notice in sentinel("-c", tmp_path, "check").stderr


def test_a_parser_file_that_is_not_read_is_reported(tmp_path):
    write(tmp_path / "parsers.d/shop.yaml.txt", manual_example())
    write(tmp_path / "parsers.d/sudo.yaml", manual_example())
    errors = sentinel("-c", tmp_path, "check", status=2).stderr
    assert "shop.yaml.txt: is not read" in errors
    assert "the name sudo is taken" in errors


def test_a_users_file_adds_to_the_web_servers_signatures(tmp_path):
    write(
        tmp_path / "parsers.d/web.yaml",
        """
        signatures: [{name: old-admin, event: request/secret, path: ^/old-admin}]
        ignore: [{path: ^/repository/}]
        """,
    )
    targets = ("/old-admin", "/repository/.git/config", "/.env")
    append(log := tmp_path / "log", *(access_line(CLIENT, target) for target in targets))
    events = json_lines(sentinel("-c", tmp_path, "beacon", "replay", "apache", log).stdout)
    assert [each["data"]["signature"] for each in events] == ["old-admin", "secret-file"]
