"""The tables in file_cases/: each state is predicted, reaches its goal, and ends as in Salt."""

from pathlib import Path

import pytest

from support.file_cases import Cases, by_id
from support.salt_programs import salt_call
from support.states import StateHost

TABLES = sorted(Path(__file__).with_name("file_cases").glob("*.yaml"))


@pytest.fixture(params=TABLES, ids=lambda file: file.stem)
def cases(request):
    return Cases(request.param)


def apply(host, **arguments):
    return by_id(host.call("state.apply", "cases", status=None, **arguments))


def brief(outcome):
    """The result and, unless it is a failure, whether anything changed."""
    return outcome["result"], outcome["result"] is not False and bool(outcome["changes"])


def faults(case, predicted, first, again, files):
    ends = case.get("ends", "changed")
    expected = {
        "changed": [(None, True), (True, True), (True, False)],
        "once": [(None, True), (True, True), (True, False)],
        "unchanged": [(True, False)] * 3,
        "always": [(None, True), (True, True), (True, True)],
    }.get(ends)
    if not expected:
        if first["result"] is not False or ends not in first["comment"] or predicted["result"]:
            yield f"should fail with {ends!r}: {first['comment']}"
    elif (runs := [brief(predicted), brief(first), brief(again)]) != expected:
        yield f"{runs}: {first['comment']}; then {again['comment']}"
    elif ends == "changed" and predicted["changes"] != first["changes"]:
        yield f"predicted {predicted['changes']}, but did {first['changes']}"
    for name, text in case.get("want", {}).items():
        if (held := files.get(name, [None])[0]) != text:
            yield f"{name} holds {held!r}"


def test_each_case_is_predicted_and_settles(host, cases):
    cases.set_up(host)
    before, written = cases.trees(host), host.machine.written()
    predicted = apply(host, test=True)
    assert host.machine.written() == written
    first, after = apply(host), cases.trees(host)
    again, at_last = apply(host), cases.trees(host)
    wrong = []
    for id, case in cases.each.items():
        found = list(faults(case, predicted[id], first[id], again[id], after[id]))
        if not first[id]["changes"] and after[id] != before[id]:
            found.append(f"told of no change, but left {after[id]}")
        if not again[id]["changes"] and at_last[id] != after[id]:
            found.append(f"the second run left {at_last[id]}")
        wrong += [f"{id}: {fault}" for fault in found]
    assert not wrong, "\n".join(wrong)


def test_each_case_ends_as_in_salt(host, cases, new_machine, tmp_path):
    other = StateHost(new_machine(), tmp_path / "other")
    cases.set_up(host)
    cases.set_up(other)
    theirs, ours = by_id(salt_call(other, "state.apply", "cases")), apply(host)
    their_files, our_files = cases.trees(other), cases.trees(host)
    wrong = []
    for id, case in cases.each.items():
        our_end, their_end = (brief(ours[id]), our_files[id]), (brief(theirs[id]), their_files[id])
        if "unlike" in case:
            if our_end == their_end:
                wrong.append(f"{id}: is like Salt after all")
        elif our_end != their_end:
            comment = str(theirs[id]["comment"])[-150:]
            wrong.append(f"{id}:\n  ours {our_end}\n  Salt {their_end} {comment!r}")
    assert not wrong, "\n".join(wrong)
