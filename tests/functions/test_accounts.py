"""Real users and groups."""

import json

from support.state_runs import (
    apply,
    cat,
    converge,
    expect,
    refuse,
    reject,
    step,
    succeed,
    twin,
    values,
)

HASH, OTHER_HASH = "$6$salt$first", "$6$salt$second"
DATABASES = ("/etc/passwd", "/etc/group", "/etc/shadow")


def row(host, database, name):
    return host.machine.sh(f"getent {database} {name} || true").strip()


def test_a_user_is_added_changed_and_removed(host):
    alice = {"uid": 4100, "groups": ["adm"], "shell": "/bin/sh", "fullname": "Alice A"}
    added = host.converges("user.present", "alice", password=HASH, maxdays=90, **alice)
    assert row(host, "passwd", "alice") == "alice:x:4100:4100:Alice A:/home/alice:/bin/sh"
    assert row(host, "shadow", "alice").split(":")[1::3][:2] == [HASH, "90"]
    assert added["groups"] == ["adm", "alice"]
    assert HASH not in json.dumps(added)

    changed = {"groups": ["video"], "optional_groups": ["audio", "none"], "home": "/srv/a/alice"}
    changed |= {"workphone": "123", "password": OTHER_HASH, "password_lock": True, "expire": 30000}
    host.converges("user.present", "alice", **changed)
    assert row(host, "passwd", "alice") == "alice:x:4100:4100:Alice A,,123:/srv/a/alice:/bin/sh"
    assert row(host, "shadow", "alice").startswith(f"alice:!{OTHER_HASH}:")
    assert host.machine.sh("id -Gn alice; stat -c %U /srv/a/alice") == "alice audio video\nalice\n"

    removed = host.converges("user.absent", "alice", purge=True)
    assert removed == {"alice": "removed", "alice group": "removed"}
    assert (row(host, "passwd", "alice"), host.machine.sh("ls /srv/a")) == ("", "")


def test_passwords_are_kept_emptied_and_unlocked(host):
    host.machine.sh(
        f"useradd -m -p '{HASH}' kept; useradd -m -p '{HASH}' emptied; useradd -m unset;"
        f"useradd -m -p '!{HASH}' locked; useradd -m bare"
    )
    converge(
        host,
        step("user.present", "kept", password=OTHER_HASH, enforce_password=False, mindays=2),
        step("user.present", "unset", password=OTHER_HASH, enforce_password=False),
        step("user.present", "emptied", empty_password=True),
        step("user.present", "locked", password_lock=False),
        step("user.present", "bare", password_lock=False, groups=["adm"], remove_groups=False),
    )
    names = ("kept", "unset", "emptied", "locked", "bare")
    hashes = [row(host, "shadow", name).split(":")[1] for name in names]
    assert hashes == [HASH, OTHER_HASH, "", HASH, "!"]


def test_a_home_moves_with_persist_home(host):
    # usermod refuses while any process has the id, and other tests run some as the first free one.
    host.machine.sh("useradd -m -u 4100 alice; echo kept > /home/alice/note")
    host.converges("user.present", "alice", home="/srv/alice", persist_home=True)
    assert cat(host, "/srv/alice/note") == "kept\n"


def test_groups_and_their_members(host):
    host.machine.sh("useradd alice; useradd bob; groupadd -U alice team; groupadd old")
    converge(
        host,
        step("group.present", "auditors", gid=4200, members=["alice", "bob"]),
        step("group.present", "team", gid=4300, addusers=["bob"], delusers=["alice"]),
        step("group.absent", "old"),
    )
    rows = row(host, "group", "auditors team old")
    assert rows == "auditors:x:4200:alice,bob\nteam:x:4300:bob"


def test_a_dry_run_allows_for_what_an_earlier_state_makes(host):
    steps = (step("group.present", "team"), step("user.present", "alice", gid="team"))
    _, user = apply(host, *steps, test=True)
    assert user["result"] is None
    assert "unless an earlier state" in user["comment"]
    assert succeed(host, *steps)[1]["groups"] == ["team"]


def test_mistakes_change_no_account(host):
    before = cat(host, *DATABASES)
    reject(
        host,
        (step("user.present", "alice", password="two words"), "not a password hash"),
        (step("user.present", "alice", fullname="a:b"), "colons"),
        (step("user.present", "--help"), "not a valid user name"),
    )
    refuse(
        host,
        (step("user.present", "daemon", uid=4100), "allow_uid_change"),
        (step("user.present", "daemon", gid="adm"), "allow_gid_change"),
        (step("user.present", "alice", groups=["none"]), "there is no group none"),
        (step("user.present", "alice", uid=0), "not unique"),
        (step("user.absent", "root"), "has the id 0"),
        (step("group.present", "team", gid=0), "root has the gid 0"),
        (step("group.present", "team", members=["none"]), "there is no user none"),
    )
    assert cat(host, *DATABASES) == before


def test_accounts_come_out_as_under_salt(host, new_machine):
    steps = (
        step("group.present", "team", gid=4200),
        step("group.present", "daemons", system=True),
        step("user.present", "alice", uid=4100, gid="team", groups=["adm"], password=HASH),
        step("user.present", "bob", fullname="Bob B", roomnumber=7, shell="/bin/bash", maxdays=9),
        step("user.present", "robot", system=True, createhome=False, home="/var/lib/robot"),
        step("user.present", "gone"),
        step("user.absent", "gone", purge=True),
        step("group.present", "team", addusers=["bob"]),
    )
    other = twin(host, new_machine)
    ours, salts = succeed(host, *steps), succeed(other, *steps, salt=True)
    assert cat(host, *DATABASES) == cat(other, *DATABASES)
    assert [ours[n] for n in (0, 5, 6)] == [salts[n] for n in (0, 5, 6)]


def test_account_functions_answer_as_salts_do(host, new_machine):
    calls = (
        "group.add('team', 4200)",
        "user.add('alice', 4100, groups=['adm'], shell='/bin/sh', fullname='Alice')",
        "user.add('bob')",
        "user.chshell('alice', '/bin/bash')",
        "user.chhome('alice', '/srv/alice', persist=True)",
        "user.chuid('alice', 4150)",
        "user.chgid('alice', 4200)",
        "user.chgroups('alice', 'video,audio', append=True)",
        "user.chfullname('alice', 'Alice A')",
        "user.info('alice')",
        "user.info('none')",
        "user.list_groups('alice')",
        "user.primary_group('alice')",
        "group.add('crew')",
        "group.chgid('crew', 4300)",
        "group.members('crew', 'alice')",
        "group.adduser('crew', 'bob')",
        "group.deluser('crew', 'alice')",
        "group.info('crew')",
        "group.getent()",
        "group.delete('crew')",
        "user.delete('bob', remove=True)",
        "user.list_users()",
        f"shadow.set_password('alice', '{HASH}')",
        "shadow.lock_password('alice')",
        "shadow.unlock_password('alice')",
        "shadow.set_mindays('alice', 1)",
        "shadow.set_maxdays('alice', 90)",
        "shadow.set_warndays('alice', 5)",
        "shadow.set_inactdays('alice', 6)",
        "shadow.set_expire('alice', 30000)",
        "shadow.set_date('alice', 19000)",
    )
    other = twin(host, new_machine)
    *salts, ageing = values(other, *calls, "shadow.info('alice')", salt=True)
    expect(
        host,
        *zip(calls, salts, strict=True),
        ("shadow.info('alice')", ageing | {"passwd": "XXX-REDACTED-XXX"}),
    )
    assert cat(host, *DATABASES) == cat(other, *DATABASES)
    assert host.call("shadow.del_password", "alice") is True
    assert row(host, "shadow", "alice").startswith("alice::")
