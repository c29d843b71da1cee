"""One message is read the same in every envelope, and another program's quotation of it never."""

import gzip
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.beacons import envelope, timestamps

from support.site import append, failed_login, json_lines, sentinel

FAILURE = failed_login("203.0.113.9")
WHEN = "2026-12-31T05:00:01"
#: Each has MESSAGE where the message goes, and is of the time WHEN unless it has none.
ENVELOPES = [
    "Dec 31 05:00:01 web1 sshd[901]: MESSAGE",
    "Dez 31 05:00:01 web1 sshd[901]: MESSAGE",
    "déc. 31 05:00:01 web1 sshd[901]: MESSAGE",
    "дек 31 05:00:01 web1 sshd[901]: MESSAGE",
    "12月 31 05:00:01 web1 sshd[901]: MESSAGE",
    "31 Dec 2026 05:00:01 web1 sshd[901]: MESSAGE",
    "Dec 31 2026 05:00:01 web1 /usr/sbin/sshd[901]: MESSAGE",
    "Thu Dec 31 05:00:01 2026 auth.info sshd[901]: MESSAGE",
    "Thu 2026-12-31 05:00:01 UTC web1 sshd[901]: MESSAGE",
    "Dec 31 05:00:01 web1 auth.info sshd-session.pam[901]: MESSAGE",
    "Dec 31 05:00:01 <auth.info> web1 sshd[901]: MESSAGE",
    "Dec 31 05:00:01 [sshd] MESSAGE",
    "<38>Dec 31 05:00:01 web1 sshd[901]: [ID 800047 auth.info] MESSAGE",
    "2026-12-31_05:00:01.00000 MESSAGE",
    "2026-12-31T06:00:01+01:00 web1 sshd 901 - - MESSAGE",
    '<38>1 2026-12-31T05:00:01Z web1 sshd 901 - [meta a="]"] MESSAGE',
    "1798693201.000000 web1 sshd[901]: MESSAGE",
    "@400000006b35e15b00000000 MESSAGE",
    "[2026-12-31 05:00:01] sshd[901]: MESSAGE",
    "2026-12-31T05:00:01.000000000Z stderr F MESSAGE",
    '{"log":"MESSAGE\\r\\n","stream":"stderr","time":"2026-12-31T05:00:01Z"}',
    '{"MESSAGE":"MESSAGE","SYSLOG_IDENTIFIER":"sshd","__REALTIME_TIMESTAMP":"1798693201000000"}',
    '{"@timestamp":"2026-12-31T05:00:01Z","syslogtag":"sshd[901]:","message":" MESSAGE"}',
    '{"message":"Dec 31 05:00:01 web1 sshd[901]: MESSAGE","file":"/var/log/auth.log"}',
    'time=2026-12-31T05:00:01Z program=sshd msg="MESSAGE"',
]
QUOTATIONS = [
    "Dec 31 05:00:01 web1 app[7]: MESSAGE",
    "Dec 31 05:00:01 web1 app[7]: Dec 31 05:00:01 web1 sshd[901]: MESSAGE",
    "Dez 31 05:00:01 web1 sudo: ann : COMMAND=/bin/echo sshd[901]: MESSAGE",
    "2026-12-31T05:00:01Z web1 app 7 - - sshd[901]: MESSAGE",
    'Dec 31 05:00:01 web1 app[7]: {"log":"MESSAGE\\n","stream":"stderr","time":"x"}',
    '{"program":"app","message":"Dec 31 05:00:01 web1 sshd[901]: MESSAGE"}',
    '{"log":"Dec 31 05:00:01 web1 app[7]: MESSAGE\\n","stream":"stdout","time":"x"}',
    '{"message":"a login","user":"MESSAGE"}',
    'time=2026-12-31T05:00:01Z app=shop msg="MESSAGE" program=sshd'.replace(" program=sshd", ""),
    "2026-12-31T05:00:01Z stdout F user said: MESSAGE",
    "Dec 31 05:00:01 [app] MESSAGE",
]


def filled(template, message=FAILURE):
    return (
        template.replace('"MESSAGE":', "\0").replace("MESSAGE", message).replace("\0", '"MESSAGE":')
    )


@pytest.fixture
def replay(tmp_path):
    def run(*lines, beacon="ssh_auth", status=0, name="log", encode=str.encode):
        (tmp_path / name).write_bytes(encode("".join(f"{line}\n" for line in lines)))
        return sentinel(
            "-c", tmp_path / "etc", "beacon", "replay", beacon, tmp_path / name, status=status
        )

    return run


def test_every_envelope_holds_the_same_failure(replay):
    events = json_lines(replay(*map(filled, ENVELOPES)).stdout)
    assert [event["data"]["address"] for event in events] == ["203.0.113.9"] * len(ENVELOPES)


@pytest.mark.parametrize("template", [each for each in ENVELOPES if "stderr" not in each])
def test_every_envelope_has_the_same_time(template):
    now = datetime.fromisoformat(WHEN).replace(tzinfo=UTC).timestamp()
    assert timestamps.parse_time(envelope.split(filled(template)).stamp, now + 86400) == now


def test_a_quotation_is_never_the_line(replay):
    assert replay(*map(filled, QUOTATIONS)).stdout == ""


@given(st.text(), st.sampled_from(["app", "sudo", "postfix/smtpd"]))
def test_no_text_in_a_message_changes_its_envelope(text, program):
    entry = envelope.split(f"Dec 31 05:00:01 web1 {program}[7]: x{text}")
    assert (entry.program, entry.pid, entry.message) == (program, "7", f"x{text}")


def test_a_line_that_a_container_wrote_in_parts_is_one_line(replay):
    forged = json.dumps({"log": f"{FAILURE}\n", "stream": "stdout", "time": f"{WHEN}Z"})
    start = json.dumps({"log": "Invalid user ", "stream": "stdout", "time": f"{WHEN}Z"})
    parts = [
        f"{WHEN}Z stderr P {FAILURE[:20]}",
        f"{WHEN}Z stdout F x",
        f"{WHEN}Z stderr F {FAILURE[20:]}",
    ]
    assert len(json_lines(replay(start, forged, *parts).stdout)) == 1


def test_each_wrong_keyboard_interactive_answer_is_one_failure(replay):
    prefix, peer = "Dec 31 05:00:01 web1 sshd[901]:", "203.0.113.9 port 4022"
    wrong = f"{prefix} error: PAM: Authentication failure for amy from 203.0.113.9"
    repeated = f"{prefix} Failed keyboard-interactive/pam for amy from {peer} ssh2"
    closed = f"{prefix} Connection closed by authenticating user amy {peer} [preauth]"
    assert len(json_lines(replay(wrong, wrong, wrong, closed).stdout)) == 3
    assert len(json_lines(replay(wrong, wrong, wrong, repeated, closed).stdout)) == 3


def test_a_login_that_times_out_is_one_failure(replay):
    named = "Dec 31 05:00:01 web1 sshd-session[901]: Invalid user amy from 203.0.113.9 port 4022"
    timeout = "Dec 31 05:02:01 web1 sshd[500]: Timeout before authentication for connection from "
    lines = [f"{timeout}203.0.113.9 to 192.0.2.1, pid = {pid}" for pid in (77, 901, 901)]
    (event,) = json_lines(replay(named, *lines).stdout)
    assert (event["data"]["user"], event["data"]["port"]) == ("amy", 4022)


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("log", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("log", lambda text: text.replace("\n", "\r\n").encode("utf-16")),
        ("log", lambda text: text.rstrip().encode()),
        ("log.1.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(replay, name, encode):
    lines = [filled(ENVELOPES[0], failed_login("203.0.113.9", port)) for port in (1, 2)]
    assert len(json_lines(replay(*lines, name=name, encode=encode).stdout)) == 2


def test_an_unknown_envelope_is_reported(replay, watcher):
    lines = [f"web1 | 31/12 05h00 | sshd[901]: {FAILURE}"] * 12
    assert "log:1: the format of this line is unknown" in replay(*lines, status=1).stderr
    append(log := watcher.files / "auth.log", "start")
    watcher.start(ssh_auth={"file": str(log)})
    append(log, *lines)
    assert "in a format that it does not know" in watcher.await_notices("/failed")[0]["reason"]
    append(log, *[filled(QUOTATIONS[0])] * 20)
    assert watcher.await_notices("/recovered")
