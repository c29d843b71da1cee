"""No state, function or integrity event quotes a file that others may not read."""

import pytest

from support.site import write

STATES = {
    "file.managed": {"contents": "key = new-value"},
    "file.serialize": {"dataset": {"key": "new-value"}},
    "file.replace": {"pattern": "old", "repl": "new", "backup": False},
    "file.line": {"content": "key = new-value", "match": "key", "mode": "replace"},
    "file.append": {"text": "new-value"},
    "file.comment": {"regex": "^key", "backup": False},
    "file.keyvalue": {"key": "key ", "value": "new-value"},
    "ini.options_present": {"sections": {"key": "new-value"}},
    "ini.options_absent": {"sections": {"key": None}},
}
#: Each with the file's mode, its folder's mode, and whether it is quoted.
FILES = {
    "open/conf": (0o644, 0o755, True),
    "open/private": (0o600, 0o755, False),
    "open/group": (0o640, 0o755, False),
    "open/app.env": (0o644, 0o755, False),
    "closed/deep/conf": (0o644, 0o700, False),
}


def lay_out(watcher, name):
    (path := write(watcher.files / name, "key = old-value\n")).chmod(FILES[name][0])
    (watcher.files / name.partition("/")[0]).chmod(FILES[name][1])
    return path


def changes(watcher, function, path, **arguments):
    (result,) = watcher.call("state.single", function, str(path), **arguments).values()
    assert result["changes"], result
    return str(result)


@pytest.mark.parametrize("name", FILES)
def test_states_and_functions_quote_only_what_others_may_read(watcher, name):
    for function, arguments in STATES.items():
        for test in (True, False):
            shown = changes(watcher, function, lay_out(watcher, name), test=test, **arguments)
            assert ("-value" in shown) == FILES[name][2], function
    shown = watcher.call("file.replace", str(lay_out(watcher, name)), "old", "new")
    assert ("-value" in shown) == FILES[name][2]


def test_a_file_that_is_to_become_private_or_public_is_not_quoted(watcher):
    for name, mode in (("open/conf", "0600"), ("open/private", "0644")):
        path = lay_out(watcher, name)
        assert "-value" not in changes(
            watcher, "file.managed", path, contents="new-value", mode=mode
        )


def test_an_integrity_event_has_neither_the_lines_nor_the_hash_of_such_a_file(watcher):
    paths = {name: lay_out(watcher, name) for name in FILES}
    watcher.integrity()
    for name, path in paths.items():
        path.write_text("key = new-value\n")
        change = watcher.change()
        assert ("-value" in str(change)) == bool(change["after"]["hash"]) == FILES[name][2], name
