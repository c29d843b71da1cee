"""`rule coverage`, from files."""

import json

from support.site import sentinel, write

RULES = """
name: block
attack: [T1110.001, T1078]
controls: [CSF DE.CM-01, CIS 13.7]
match: a
do: {it: caller.test.ping}
---
name: watch
attack: [T1110.001, T1496]
controls: [CIS 5.4, ISO A.8.16]
mode: observe
match: a
do: {it: caller.test.ping}
---
name: bare
match: a
do: {it: caller.test.ping}
"""


def test_techniques_and_controls_are_listed_with_their_strongest_mode(tmp_path):
    write(tmp_path / "reactor.d/rules.yaml", RULES)
    command = ("-c", tmp_path, "rule", "coverage")
    done = sentinel(*command, "--out=json", "--layer", tmp_path / "layer.json")
    assert [(item["framework"], item["id"], item["mode"]) for item in json.loads(done.stdout)] == [
        ("ATT&CK", "T1078", "enforce"),
        ("ATT&CK", "T1110.001", "enforce"),
        ("ATT&CK", "T1496", "observe"),
        ("CSF", "DE.CM-01", "enforce"),
        ("CIS", "5.4", "observe"),
        ("CIS", "13.7", "enforce"),
        ("other", "ISO A.8.16", "observe"),
    ]
    assert "1 rule(s) have no `attack` or `controls`: bare" in done.stderr
    assert "block, watch (observe)" in sentinel(*command).stdout

    layer = json.loads((tmp_path / "layer.json").read_text())
    assert (layer["domain"], layer["versions"]["layer"]) == ("enterprise-attack", "4.5")
    scores = {each["techniqueID"]: each.get("score") for each in layer["techniques"]}
    assert scores == {"T1078": 3, "T1110": None, "T1110.001": 3, "T1496": 1}
    assert layer["techniques"][1]["showSubtechniques"]
    assert "cannot be written" in sentinel(*command, "--layer", tmp_path, status=2).stderr
