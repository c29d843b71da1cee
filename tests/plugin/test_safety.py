"""What a function declares reaches the guards, and one that declares nothing gets the defaults."""

from types import SimpleNamespace

import pytest

from sentinel.control.guards.budgets import accounts
from sentinel.core.secrets.masking import MASK
from sentinel.core.secrets.patterns import mask_arguments, mask_event, mask_return
from sentinel.minion.policy import read_policy
from sentinel.model.errors import Invalid, Refused
from sentinel.plugin import folder
from sentinel.plugin.functions import function
from sentinel.plugin.proxy import Proxy
from sentinel.plugin.registry import find_function, safety_of, use_folder
from sentinel.plugin.safety import Budget

from support.site import write

PLUG_IN = """
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Budget


@function("reads", example="")
def plain(ctx, first: str = "", pin: str = ""):
    return "1234"


@function(
    "reads",
    rule_budget=Budget(actions=2),
    secret_return=True,
    secret_arguments=("pin",),
    policy="by name",
    proxies=("ssh",),
    example="",
)
def guarded(ctx, first: str = "", pin: str = ""):
    return "1234"
"""


@pytest.fixture
def plug_in(tmp_path):
    (before,) = folder.__path__
    write(tmp_path / "plugins/modules/safe.py", PLUG_IN)
    use_folder(tmp_path / "plugins")
    yield
    use_folder(before)


def budgets(name, configured):
    settings = SimpleNamespace(rule_budgets=configured, fleet_budgets={})
    return [account.budget.actions for account in accounts(settings, "rule", None, name)]


def test_a_setting_replaces_a_declared_budget_and_a_glob_adds_to_it(plug_in):
    assert (budgets("safe.plain", {}), budgets("safe.guarded", {})) == ([], [2])
    assert budgets("safe.guarded", {"safe.guarded": Budget(actions=7)}) == [7]
    assert budgets("safe.guarded", {"safe.*": Budget(actions=7)}) == [2, 7]
    assert budgets("safe.plain", {"safe.*": Budget(actions=7)}) == [7]
    assert budgets("contain.lock_user", {}) == [20], "the default for a containment action"


def test_declared_secrets_are_masked_by_position_by_name_and_in_a_state_report(plug_in):
    assert mask_arguments("safe.plain", ["a", "1234"]) == ["a", "1234"]
    assert mask_arguments("safe.guarded", ["a", "1234"]) == ["a", MASK]
    assert mask_arguments("safe.guarded", [{"first": "a", "pin": "1"}]) == [
        {"first": "a", "pin": MASK}
    ]
    assert (mask_return("safe.plain", "1"), mask_return("safe.guarded", "1")) == ("1", MASK)
    report = {"step": {"name": "safe.guarded", "changes": {"ret": "1234"}}}
    assert mask_return("state.apply", report)["step"]["changes"] == {"ret": MASK}


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("file.write", "args"),
        ("file.append", "args"),
        ("file.replace", "repl"),
        ("file.replace", "not_found_content"),
        ("file.line", "content"),
        ("file.blockreplace", "content"),
    ],
)
def test_file_content_is_masked_when_it_is_given_by_name(name, argument):
    given, masked = (["/etc/app.conf", {argument: value}] for value in (["pin=1234"], MASK))
    assert mask_arguments(name, given) == masked
    assert mask_event("sentinel/job/1/new", {"fun": name, "arg": given})["arg"] == masked


def test_an_unknown_function_is_masked_safely():
    assert mask_return("removed.function", "1234") == MASK
    assert mask_arguments("removed.function", ["1234"]) == [MASK]
    data = {"fun": "pillar.of_a_later_release", "return": "1234", "success": True}
    assert mask_event("sentinel/minion/web1/schedule/x/ret", data)["return"] == MASK
    assert not safety_of("pillar.keys").secret_return


def test_a_policy_and_a_proxy_go_by_the_declaration(plug_in, tmp_path):
    plain, guarded = (find_function("local", f"safe.{name}") for name in ("plain", "guarded"))
    policy = read_policy(write(tmp_path / "policy", "profile: respond-only\nallow: ['safe.*']"))
    assert not policy.objection(plain, [], {}) and policy.objection(guarded, [], {})
    Proxy("host", "ssh").permit(guarded)
    for refused, proxy_type in ((plain, "ssh"), (guarded, "aws")):
        with pytest.raises(Refused):
            Proxy("host", proxy_type).permit(refused)


def test_a_misspelt_declaration_is_an_error():
    with pytest.raises(Invalid, match="no argument 'pim'"):
        function("reads", secret_arguments=("pim",), example="")(lambda ctx, pin: None)
    with pytest.raises(TypeError, match="secret_retrun"):
        function("reads", secret_retrun=True, example="")(lambda ctx: None)


@pytest.mark.backend("sqlite")
def test_a_minion_masks_a_scheduled_plug_in_that_the_master_lacks(site):
    schedule = {
        name: {"function": f"safe.{name}", "args": ["a", "1234"], "seconds": 1}
        for name in ("plain", "guarded")
    }
    write(site.root / "web1/plugins/modules/safe.py", PLUG_IN)
    site.start_master().minion(schedule=schedule)
    for name, shown in (("plain", "1234"), ("guarded", MASK)):
        data = site.await_events(f"sentinel/minion/web1/schedule/{name}/ret")[0]["data"]
        assert (data["fun_args"], data["return"]) == (["a", shown], shown)
