"""One act is one alert, and one save is one modification."""

import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentinel.beacons.library._integrity import accounts, debounce, source

from support.site import write

HASH = "$y$j9T$saltsalt$Zm9vYmFyYmF6cXV4"
FILES = {
    "passwd": "root:x:0:0::/root:/bin/sh\nwww:x:33:33::/var/www:/bin/false\n"
    "ann:x:1000:1000::/home/ann:/bin/sh\n",
    "shadow": f"root:*:1:0:9:7:::\nwww:*:1:0:9:7:::\nann:{HASH}:1:0:9:7:::\n",
    "group": "root:x:0:\nsudo:x:27:\naudio:x:29:\nann:x:1000:\n",
}


def parsed(texts):
    return accounts.Accounts(
        {name: accounts.redact(name, text.encode()).decode() for name, text in texts.items()}
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "words", "severity"),
    [
        ("passwd", "ann:", "bob:x:1001:1001:::\nann:", "account bob added", "medium"),
        ("passwd", "ann:", "db:x:101:101:::/bin/false\nann:", "system account db added", "low"),
        ("passwd", "ann:", "t:x:00:9:::\nann:", "account t added with uid 0", "critical"),
        ("passwd", "ann:", "t:x:33:9:::\nann:", "account t added with the uid of www", "high"),
        ("passwd", "ann:", "t::1009:9:::\nann:", "account t added with an empty password", "high"),
        ("passwd", "ann:", " t:x:0:0\nann:", "a malformed or duplicate entry added", "high"),
        ("passwd", "x:1000:", "x:0:", "uid of ann changed to 0", "critical"),
        ("passwd", "1000::", "27::", "primary group of ann changed to 27", "high"),
        ("passwd", "/bin/false", "/bin/sh", "shell of www changed to /bin/sh", "high"),
        ("passwd", "root:x:", f"root:{HASH}:", "password set for system account root", "high"),
        ("shadow", "Zm9v", "b3Ro", "password of ann changed", "low"),
        ("shadow", "ann:", "ann:!", "password of ann locked", "low"),
        ("shadow", HASH, "", "password of ann removed", "high"),
        ("shadow", "www:*", f"www:{HASH}", "password set for system account www", "high"),
        ("group", "27:", "27:ann", "ann added to group sudo", "high"),
        ("group", "29:", "29:ann", "ann added to group audio", "low"),
        ("group", "audio:x:29:\n", "", "group audio removed", "low"),
    ],
)
def test_an_account_change_is_told_in_words(file, old, new, words, severity):
    changed = FILES | {file: FILES[file].replace(old, new, 1)}
    (finding,) = accounts.compare(parsed(FILES), parsed(changed))
    assert (finding.text[: len(words)], finding.severity) == (words, severity)


@given(st.lists(st.sampled_from([":", "\n", "#", "!", " ", "ann", "7", HASH]), max_size=12))
def test_no_hash_survives_redaction_wherever_it_stands(parts):
    for name in ("shadow", "passwd"):
        redacted = accounts.redact(name, "".join(parts).encode())
        assert b"Zm9v" not in redacted
        assert accounts.redact(name, redacted) == redacted


def test_the_files_of_one_act_give_one_alert_among_thousands_of_accounts(watcher):
    many = range(2000, 7000)
    more = {
        "passwd": "".join(f"u{n}:x:{n}:{n}::/home/u{n}:/bin/sh\n" for n in many),
        "shadow": "".join(f"u{n}:{HASH}{n}:1:0:9:7:::\n" for n in many),
        "group": "",
    }
    paths = {name: write(watcher.files / "etc" / name, FILES[name] + more[name]) for name in FILES}
    paths["shadow"].chmod(0o600)
    watcher.integrity()

    def act(**lines):
        for name, line in lines.items():
            with paths[name].open("a") as file:
                file.write(f"{line}\n")
        events = watcher.take(len(lines))
        assert "Zm9v" not in repr(events)
        (alert,) = (event.data["alert"] for event in events if event.data["alert"])
        return alert

    bob = act(passwd="bob:x:1001:1001:::", shadow=f"bob:{HASH}:1::::::", group="bob:x:1001:")
    assert (bob["summary"], bob["severity"]) == ("account bob added", "medium")
    assert "+bob:x:1001:1001:::" in bob["lines"] and "+bob:<hidden>:1::::::" in bob["lines"]
    assert act(group="video:x:44:bob")["act"] != bob["act"]
    toor = act(passwd=f"toor:{HASH}:0:0:::")
    assert (toor["summary"], toor["severity"]) == ("account toor added with uid 0", "critical")
    assert toor["act"] != bob["act"]


@pytest.mark.parametrize("name", [".conf.swpx", ".conf.swx"])
def test_the_file_with_which_vim_probes_a_folder_is_no_alert(watcher, name):
    watcher.integrity()
    (probe := write(watcher.files / name, "")).chmod(0o600)
    assert watcher.change()["alert"] is None
    probe.unlink()
    assert watcher.change()["alert"] is None


def test_an_editors_swap_file_is_an_event_and_no_alert(watcher):
    watcher.integrity()
    write(watcher.files / "#conf#", "draft").chmod(0o600)
    assert watcher.change()["alert"] is None
    (watcher.files / "#conf#").chmod(0o755)
    assert watcher.change()["alert"]["severity"] == "high"


@pytest.mark.parametrize("alone", [True, False])
def test_a_save_in_which_the_editor_is_held_up_is_one_modification(watcher, alone):
    """Each pause is longer than the beacon waits after that kind of event."""
    (path := write(watcher.files / "conf", "old")).chmod(0o444)
    watcher.integrity(*([path, watcher.files / "fence0"] if alone else []))
    backup = path.rename(f"{path}~")
    time.sleep(0.6)
    path.write_text("new")
    time.sleep(0.1)
    path.chmod(0o444)
    backup.unlink()
    change = watcher.change()
    assert (change["path"], change["change"]) == (str(path), "modified")
    assert (change["after"]["mode"], watcher.rest()) == ("0444", [])


def test_a_late_look_that_falls_into_the_next_save_is_taken_again(watcher, monkeypatch):
    path, look, done = write(watcher.files / "conf", "0"), source.hashed_snapshot, threading.Event()
    watcher.integrity()

    def late_look(name, *args, **options):
        if name != str(path) or done.is_set():
            return look(name, *args, **options)
        done.set()
        time.sleep(debounce.LONGEST_DELAY + 0.05)
        path.unlink()
        found = look(name, *args, **options)
        path.write_text("2")
        return found

    monkeypatch.setattr(source, "hashed_snapshot", late_look)
    path.write_text("1")
    assert (watcher.change()["change"], watcher.rest()) == ("modified", [])
