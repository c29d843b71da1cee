"""A role, and a table of what its members may run. The commands, rules and API are tested against
it."""

import json

from support.site import sentinel

_AS_PERSON = 'echo -n 4294967295 > /proc/self/loginuid; SUDO_USER=$0 exec sentinel "$@"'
ROLE = {
    "rights": ["read"],
    "minions": "web*",
    "allow": [
        "test.*",
        {"cmd.run": {"cmd": "echo *"}},
        {"runner.notify.send": {"message": "*"}},
        "runner.playbook.run",
    ],
    "deny": ["test.version"],
}
#: The target, the function, its arguments, and whether it is allowed.
TABLE = [
    ("web1", "test.ping", [], True),
    ("db1", "test.ping", [], False),
    ("*", "test.ping", [], False),
    ("web1", "test.version", [], False),
    ("web1", "grains.item", ["os"], False),
    ("web1", "cmd.run", ["echo hello"], True),
    ("web1", "cmd.run", ["echo hello; id"], False),
    (None, "runner.notify.send", ["hello"], True),
    (None, "runner.notify.send", ["hello", "a title"], False),
    (None, "runner.pillar.show_pillar", ["web1"], False),
    (None, "caller.test.ping", [], False),
]


def start_with_roles(site, members=(), **settings):
    site.start_master(roles={"web": {**ROLE, "members": list(members)}}, **settings)
    for name in ("web1", "db1"):
        site.new_minion(name, beacons={}).start()
    for name in site.minions:
        site.accept(name)


def as_person(site, name, *words, status=0):
    """Runs a command as if `name` had used sudo. Returns its JSON output, or else its errors."""
    argv = ("-c", _AS_PERSON, name, "-c", site.master.folder, "--out=json", *words)
    done = sentinel(*argv, program="sh", machine=site.machine, status=status)
    return json.loads(done.stdout) if done.stdout else done.stderr
