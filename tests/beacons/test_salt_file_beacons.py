"""The inotify and watchdog beacons, beside Salt's own."""

import shutil
import subprocess

import pytest

from sentinel.plugin.host import Ownership

from support.salt_python import ask_salt
from support.site import write

#: Each step's events, as sets: how many of a kind the kernel merges is a matter of timing.
SALT = """
import importlib, subprocess, time
beacon = importlib.import_module("salt.beacons." + asked["kind"])
beacon.__context__, answer = {}, []
beacon.beacon(asked["config"])
for step in asked["steps"]:
    subprocess.run(step, shell=True, check=True, cwd=asked["folder"])
    events, quiet = [], 0
    while quiet < (3 if events or asked["kind"] == "inotify" else 100):
        time.sleep(0.03)
        events += (more := beacon.beacon(asked["config"]))
        quiet = 0 if more else quiet + 1
    answer.append([[event["tag"], event["path"], event["change"]] for event in events])
"""
STEPS = [
    # Versions of the watchdog library disagree about this one.
    "chmod 600 old",
    "echo 1 > new",
    "echo 2 > old",
    "mv new newer",
    "rm newer",
    "mkdir made",
    "rmdir made",
]
DEEPER = [
    "echo 1 > in/file",
    "mkdir more",
    "echo 1 > more/file",
    "touch a.swp skip1 x12",
    "rm -r in",
]
CHANGES = ["create", "delete", "modify", "attrib", "moved_from", "moved_to", "close_write"]


def cases(folder):
    exclude = [f"{folder}/*.swp", f"{folder}/skip", {r"x\d+$": {"regex": True}}]
    tree = {"mask": CHANGES, "recurse": True, "auto_add": True, "exclude": exclude}
    replaced = ["echo 1 >> old", "sed -i s/1/2/ old", "echo 3 >> old", "rm old"]
    return {
        "defaults": ("inotify", {"files": {folder: {"recurse": False}}}, STEPS + DEEPER),
        "tree": ("inotify", {"files": {folder: tree}}, STEPS + DEEPER),
        "file": (
            "inotify",
            {"files": {f"{folder}/old": {"mask": ["modify", "delete_self"]}}},
            replaced,
        ),
        "watchdog": ("watchdog", {"directories": {folder: {}}}, STEPS[1:]),
    }


@pytest.mark.parametrize("case", cases(""))
@pytest.mark.external
def test_events_are_salts(watcher, tmp_path, case):
    def lay_out():
        shutil.rmtree(folder, ignore_errors=True)
        write(folder / "old", "0\n")
        write(folder / "in/file", "0\n")

    kind, options, steps = cases(str(folder := tmp_path / "watched"))[case]
    lay_out()
    asked = {"kind": kind, "config": [options], "steps": steps, "folder": str(folder)}
    expected = ask_salt(SALT, asked)
    assert sum(map(bool, expected)) > 3
    lay_out()
    ((key, paths),) = options.items()
    watcher.start(**{kind: [{key: paths | {str(watcher.files): {"mask": ["create"]}}}]})
    prefix = f"sentinel/beacon/web1/{kind}/"
    for step, salts in zip(steps, expected, strict=True):
        subprocess.run(step, shell=True, check=True, cwd=folder)
        ours = {
            (e.tag.removeprefix(prefix), e.data["path"], e.data["change"]) for e in watcher.rest()
        }
        assert ours == set(map(tuple, salts)), step


def inotify(watcher, paths, **options):
    files = {str(path): mask for path, mask in paths.items()}
    return watcher.start(inotify=[{"files": files}, *({k: v} for k, v in options.items())])


def test_a_file_is_watched_from_when_it_appears(watcher, tmp_path):
    path = tmp_path / "not/yet"
    path.parent.mkdir()
    inotify(watcher, {path: {"mask": ["close_write"]}})
    write(path, "at once")
    assert watcher.change() == {"path": str(path), "change": "IN_CLOSE_WRITE"}


def test_coalesce_drops_repeats(watcher):
    paths = [write(watcher.files / name, "") for name in "ab"]
    inotify(watcher, {watcher.files: {}}, coalesce=True, interval=0.5)
    for path in paths * 5:
        path.write_text("x")
    assert watcher.summary() == [("other", "IN_MODIFY", "a"), ("other", "IN_MODIFY", "b")]


@pytest.mark.parametrize("kind", ["folder", "file", "watchdog"])
def test_only_own_writes_are_left_out_during_a_state_run(watcher, tmp_path, kind):
    """Pitfall 24."""
    path, fences = write(tmp_path / "etc/conf", "1"), {str(watcher.files): {"mask": ["create"]}}
    if kind == "watchdog":
        options = {"watchdog": [{"directories": {str(path.parent): {}} | fences}]}
    else:
        watched = str(path if kind == "file" else path.parent)
        options = {"inotify": [{"files": {watched: {"mask": [*CHANGES, "delete_self"]}} | fences}]}
    next(iter(options.values())).append({"disable_during_state_run": True})
    host = watcher.start(**options).host
    host.write(str(path), [b"2"])
    assert watcher.rest() == []
    host.append_lines(str(path), b"3\n")
    host.set_ownership(str(path), Ownership(mode=0o600))
    assert watcher.rest() == []

    def changes():
        return {e.data["change"] for e in watcher.rest() if e.data["path"] == str(path)}

    host.write(str(path), [b"4"], check=lambda draft: path.write_text("just before"))
    assert changes() & {"IN_MODIFY", "modified"}
    host.write(str(path), [b"5"])
    path.write_text("just after")
    assert changes() & {"IN_MODIFY", "modified"}
