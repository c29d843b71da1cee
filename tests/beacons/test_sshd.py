"""The counting rule of `ssh_auth`."""

import io
import json
import re
import time
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.beacons import envelope, sshd, timestamps
from sentinel.beacons.library import ssh_auth
from sentinel.beacons.replay import Replay
from sentinel.plugin.beacons import Line

from support.site import json_lines, sentinel

PEER = "203.0.113.9 port 4022"
GUESS = f"Failed password for a from {PEER} ssh2"
REFUSED_KEY = f"Connection closed by invalid user a {PEER} [preauth]"
INVALID_USER = "attempted authentication by invalid user"


def replay(*lines):
    run = Replay(ssh_auth.configure(ssh_auth.Settings()), "web1", "ssh_auth")
    return [
        event.view()
        for event in run.events(run.lines(io.BytesIO("\n".join([*lines, ""]).encode()), "log"))
    ]


def tally(events, outcome):
    return Counter(e["data"]["address"] for e in events if e["tag"].endswith(f"/{outcome}"))


def test_each_sample_line(shared_data):
    cases = json_lines((shared_data / "sshd/cases.jsonl").read_text())
    assert len(cases) >= 128
    for case in cases:
        seen = [
            (e["tag"].split("/")[-1], e["data"]["address"], e["data"]["user"])
            for e in replay(case["line"])
        ]
        # These are labelled as duplicates, which they are only if a `Failed` line follows.
        if pam := re.search(r"error: PAM: .* (\S+) from (\S+)$", case["line"]):
            case.update(kind="failed", user=pam[1], address=pam[2], count=1)
        count = 1 if case["kind"] == "accepted" else case["count"]
        assert seen == [(case["kind"], case["address"], case["user"])] * count, case["line"]


def test_each_sample_session(shared_data):
    sessions = json_lines((shared_data / "sshd/sessions.jsonl").read_text())
    assert len(sessions) >= 17
    for session in sessions:
        events = replay(*session["lines"])
        counts = (tally(events, "failed"), tally(events, "accepted"))
        assert counts == (session["attempts"], session["accepted"]), session["name"]


def test_each_sample_log_through_the_command(shared_data, tmp_path):
    for name, expected in json.loads((shared_data / "sshd/expected.json").read_text()).items():
        done = sentinel("beacon", "replay", "ssh_auth", shared_data / "sshd" / name, "-c", tmp_path)
        events, attempts = json_lines(done.stdout), expected["attempts"]
        assert tally(events, "failed") in (
            attempts,
            attempts | expected.get("also_acceptable", {}),
        ), name
        assert tally(events, "accepted") == expected["accepted"], name
        assert done.stderr.startswith(f"{expected['lines']} lines read")


def logged(*messages, program="sshd"):
    return [f"Jan  2 03:04:05 web1 {program}[7]: {message}" for message in messages]


@pytest.mark.parametrize(
    ("program", "count"), [("sshd", 1), ("sshd-session", 1), ("sshd-auth", 1), ("sshd2", 0)]
)
def test_programs(program, count):
    assert len(replay(*logged(f"Failed password for a from {PEER} ssh2", program=program))) == count


@pytest.mark.parametrize(
    ("messages", "count"),
    [
        ([f"message repeated 4 times: [ Failed password for a from {PEER} ssh2]"], 4),
        ([f"message repeated 999999999 times: [ Failed password for a from {PEER} ssh2]"], 1000),
        (
            [
                "pam_unix(sshd:auth): authentication failure; rhost=203.0.113.9  user=a",
                f"Failed password for a from {PEER} ssh2",
                f"Connection closed by authenticating user a {PEER} [preauth]",
            ],
            1,
        ),
        (
            [f"Failed publickey for a from {PEER} ssh2: RSA SHA256:x"] * 2
            + [f"Accepted publickey for a from {PEER} ssh2: RSA SHA256:y"],
            0,
        ),
        (
            [f"Failed publickey for a from {PEER} ssh2: RSA SHA256:x"] * 3
            + [f"Received disconnect from {PEER}:11: Bye [preauth]"]
            + [f"Disconnected from authenticating user a {PEER} [preauth]"],
            1,
        ),
        ([f"Invalid user a from {PEER}", f"fatal: Timeout before authentication for {PEER}"], 1),
    ],
)
def test_attempts_are_counted_not_lines(messages, count):
    assert tally(replay(*logged(*messages)), "failed").total() == count


DECOYS = (
    " from 192.0.2.1",
    " 192.0.2.1",
    " port 22",
    " ssh2",
    " ssh1: ruser ",
    " [preauth]",
    ": ",
    "sshd[1]: ",
    "]",
    "x",
)
NAMES = st.lists(
    st.sampled_from(DECOYS) | st.text(st.characters(categories=("L", "P", "Zs")), max_size=3),
    max_size=6,
).map("".join)
SHAPES = (
    "Failed password for invalid user {} from {} ssh2",
    "message repeated 1 times: [ Failed password for invalid user {} from {} ssh2]",
    "Connection closed by invalid user {} {} [preauth]",
    "Disconnecting invalid user {} {}: Too many authentication failures [preauth]",
)


@given(NAMES, st.sampled_from(SHAPES), st.booleans())
def test_a_user_name_never_moves_the_blame(user, shape, bare):
    message = shape.format(user, PEER)
    (event,) = replay(*([message] if bare else logged(message)))
    assert (event["data"]["address"], event["data"]["user"]) == ("203.0.113.9", user)


@given(st.text(max_size=200) | NAMES)
def test_text_after_another_programs_name_is_never_an_attempt(text):
    assert (
        replay(
            *logged(f"{text}Failed password for a from {PEER} ssh2".replace("\n", ""), program="su")
        )
        == []
    )


def dropped(address, reason="failed authentication"):
    return f"drop connection #0 from [{address}]:4023 on [192.0.2.1]:22 penalty: {reason}"


@pytest.mark.parametrize(
    ("lines", "methods"),
    [
        ([GUESS, dropped("203.0.113.9")], ["password", "penalty"]),
        ([GUESS, dropped("::ffff:203.0.113.9", INVALID_USER)], ["password", "penalty"]),
        ([REFUSED_KEY, dropped("203.0.113.9")], ["preauth", "preauth"]),
        # A neighbour in a penalised network, a scan of host keys, and a user who has logged in.
        ([GUESS, dropped("203.0.113.10")], ["password"]),
        (
            [GUESS, dropped("203.0.113.9", "connections without attempting authentication")],
            ["password"],
        ),
        (
            [GUESS, f"Accepted password for a from {PEER} ssh2", dropped("203.0.113.9")],
            ["password"],
        ),
        ([GUESS, f"Invalid user {dropped('203.0.113.9')} from 192.0.2.7 port 1"], ["password"]),
    ],
)
def test_a_dropped_connection_counts_for_an_address_that_has_failed(lines, methods):
    failures = [event["data"] for event in replay(*lines) if event["tag"].endswith("/failed")]
    assert [(each["address"], each["user"], each["method"]) for each in failures] == [
        ("203.0.113.9", "a", method) for method in methods
    ]


def test_memory_of_open_connections_is_bounded():
    parser = ssh_auth.SshAuthParser(ssh_auth.Settings(), None)
    for n in range(sshd.MAX_CONNECTIONS + 100):
        parser.parse(Line(f"sshd[{n}]: Invalid user a from 192.0.2.1 port {n}", ""), 0)
        parser.parse(Line(f"sshd: Failed password for a from 192.0.2.2 port {n} ssh2", ""), 0)
        parser.parse(Line(f"sshd[{n}]: error: PAM: Authentication failure for a from b", ""), 0)
        parser.parse(
            Line(f"sshd[{n}0000]: error: PAM: Authentication failure for a from ::1", ""), 0
        )
        address = f"198.18.{n >> 8}.{n & 255}"
        parser.parse(Line(f"sshd: Failed password for a from {address} port 1 ssh2", ""), 0)
    sizes = [len(known) for known in parser.memory()["connections"].values()]
    assert sizes == [*[sshd.MAX_CONNECTIONS] * 4, sshd.MAX_FAILED_ADDRESSES]


@pytest.fixture
def utc(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("stamp", "now", "expected"),
    [
        ("Dec 31 23:59:59", "2027-01-01T00:00:05", "2026-12-31T23:59:59"),
        ("Jan  1 01:00:00", "2026-12-31T23:00:00", "2027-01-01T01:00:00"),
        ("Feb 29 12:00:00", "2026-06-01T00:00:00", "2024-02-29T12:00:00"),
        ("2026-03-14T03:00:11-05:00", "2026-03-14T08:00:12", "2026-03-14T08:00:11"),
        ("2026-03-14 01:00:29.123456789-0700", "2026-03-14T08:00:30", "2026-03-14T08:00:29.123456"),
        ("Feb 31 25:00:00", "2026-03-01T00:00:00", None),
        ("0000-00-00T00:00:00Z", "2026-03-01T00:00:00", None),
    ],
)
def test_times_take_the_nearest_year_and_honour_offsets(utc, stamp, now, expected):
    def seconds(text):
        return text and datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()

    entry = envelope.split(f"{stamp} web1 sshd[1]: text")
    assert (entry.message, timestamps.parse_time(entry.stamp, seconds(now))) == (
        "text",
        seconds(expected),
    )


@pytest.mark.parametrize("stamp", ["Jan", "Jan1", "Mar-x", "-", "2026"])
def test_a_stamp_that_is_no_time_has_no_instant(stamp):
    entry = envelope.split(f"<1>1 {stamp} web1 sshd 1 - - text")
    assert (entry.message, timestamps.parse_time(entry.stamp, 1.7e9)) == ("text", None)


def test_blanks_at_the_end_of_a_line_change_nothing():
    message = "Failed password for root from 203.0.113.9 port 4022 ssh2 \t"
    assert str(sshd.read(sshd.Memory(), message, None).address) == "203.0.113.9"
