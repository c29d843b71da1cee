"""Applies many states, or calls many functions, in one run of Sentinel or of Salt."""

import json

from support.salt_programs import salt_call
from support.site import write
from support.states import StateHost


def put(host, path, text, mode="644"):
    """Writes a file from inside the machine, so that a link cannot lead out of the
    throwaway root."""
    script = 'mkdir -p "${0%/*}"; rm -f "$0"; cat > "$0"; chmod $1 "$0"'
    host.machine.run("sh", "-ec", script, path, mode, input=text)


def cat(host, *paths):
    return host.machine.run("cat", *paths).stdout


def twin(host, new_machine):
    """Returns a second host, for Salt to work on."""
    return StateHost(new_machine(), host.node.folder.with_name("twin"))


def step(function, name, **arguments):
    """Returns one state, for the functions below. In a firewall rule, `log_prefix` becomes
    log-prefix."""
    if function.startswith(("iptables.", "nftables.")):
        kept = ("table_type", "ignore_absence")
        arguments = {k if k in kept else k.replace("_", "-"): v for k, v in arguments.items()}
    return {function: [{"name": name}, *({key: value} for key, value in arguments.items())]}


def _run(host, text, *words, salt=False):
    write(host.states / "steps.sls", text)
    words = ("state.apply", "steps", *words)
    return salt_call(host, *words) if salt else host.call(*words, status=None)


def _sls(steps):
    text = "".join(f"step{n}: {json.dumps(one)}\n" for n, one in enumerate(steps))
    return f"{{% raw %}}\n{text}{{% endraw %}}\n"


def _in_order(returned):
    assert isinstance(returned, dict), returned
    return sorted(returned.values(), key=lambda outcome: outcome["__run_num__"])


def apply(host, *steps, test=False, salt=False):
    """Applies the states, and returns their outcomes in order."""
    return _in_order(_run(host, _sls(steps), f"test={test}", salt=salt))


def succeed(host, *steps, salt=False):
    """Applies states that must all succeed, and returns the changes of each."""
    outcomes = apply(host, *steps, salt=salt)
    failed = [(one["name"], one["comment"]) for one in outcomes if one["result"] is not True]
    assert not failed, failed
    return [outcome["changes"] for outcome in outcomes]


def converge(host, *steps, observe=lambda: None):
    """Like `StateHost.converges`, for several states that do not depend on each other."""
    before = (host.machine.written(), observe())
    predicted = apply(host, *steps, test=True)
    touched = host.machine.written() ^ before[0]
    assert (touched, observe()) == (set(), before[1]), touched
    made = succeed(host, *steps)
    for prediction, changes in zip(predicted, made, strict=True):
        assert (prediction["result"], bool(prediction["changes"])) == (None, True), prediction
        assert prediction["changes"].keys() <= changes.keys(), (prediction, changes)
    again = succeed(host, *steps)
    assert not any(again), again
    return made


def refuse(host, *cases):
    """Checks that states fail and change nothing. Each case is a state and words from
    its comment."""
    outcomes = apply(host, *(one for one, _ in cases))
    for outcome, (_, words) in zip(outcomes, cases, strict=True):
        assert (outcome["result"], outcome["changes"]) == (False, {}), outcome
        assert words in outcome["comment"], outcome


def reject(host, *cases):
    """Like `refuse`, for mistakes that are found before any state runs."""
    errors = _run(host, _sls(one for one, _ in cases))
    assert (type(errors), len(errors)) == (list, len(cases)), errors
    for error, (_, words) in zip(errors, cases, strict=True):
        assert words in error, error


def values(host, *calls, salt=False):
    """Makes calls such as `user.info('root')` in order, from a template, and returns
    their values."""
    lines = ["{% set found = [] %}"]
    for call in calls:
        name, _, rest = call.partition("(")
        lines.append(f"{{% do found.append(salt['{name}']({rest} | json) %}}")
    lines.append("found: {test.succeed_without_changes: [name: {{ found | join('\\t') | json }}]}")
    (outcome,) = _in_order(_run(host, "\n".join(lines), salt=salt))
    return [json.loads(text) for text in outcome["name"].split("\t")]


def expect(host, *cases):
    """Checks what calls return. Each case is a call and its value."""
    found = values(host, *(call for call, _ in cases))
    wrong = [(*case, value) for case, value in zip(cases, found, strict=True) if value != case[1]]
    assert not wrong, "\n".join(
        f"{call}\n  wanted {want}\n  got {got}" for call, want, got in wrong
    )
