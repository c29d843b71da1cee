"""What a function or a state declares to the guards: its budget, secrecy and policy checks."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from sentinel.model.limits import Budget
from sentinel.model.network import Network
from sentinel.model.values import Data

__all__ = ["ANY_PROXY", "Budget", "Safety"]

#: The `proxies` of a function that touches no machine.
ANY_PROXY = ("*",)


class Safety(NamedTuple):
    """Each field is a keyword of `@function` and `@state`.

    A module may set `DEFAULT_SAFETY` to one of these, for all that it declares. A function's own
    keywords override it. Budgets and secrecy apply to jobs, so they mean nothing on a state.
    """

    #: How much one rule may do without approval, and how much all rules together may.
    #: The master's `rule_budgets` and `fleet_budgets` override these.
    rule_budget: Budget | None = None
    fleet_budget: Budget | None = None
    #: It undoes or stops something, so no pause, budget or approval delays it.
    never_held: bool = False
    #: Returns the network that a call would block, given its arguments by name. A rule's block of
    #: a familiar or private address waits for approval.
    blocks_network: Callable[[Data], Network] | None = None

    #: If the minion stops during one of its commands, it is run again after the restart, and gets
    #: the earlier commands' results in place of running them. Whatever else it changes must be safe
    #: to repeat, or be inside `ctx.checkpoint`. An idempotent function always resumes.
    resumes: bool = False

    #: Its return is masked in events.
    secret_return: bool = False
    #: The names of the arguments that are masked in events and in the job history.
    secret_arguments: tuple[str, ...] = ()
    #: Every positional argument after the first is masked too.
    secret_after_first: bool = False
    #: Takes the secrets out of one positional argument's text.
    redact_argument: Callable[[str], str] | None = None
    #: All its arguments and its return are masked in what is sent to outside services.
    never_forwarded: bool = False

    #: "always": a minion's policy allows it unless it is under `deny`.
    #: "by name": neither a glob nor the respond-only profile allows it, only its full name.
    policy: Literal["always", "by name"] | None = None
    #: Returns why no policy can allow a call, given its arguments by name; empty if one can.
    policy_objection: Callable[[Data], str] | None = None
    #: The arguments with paths that it reads or changes without going through `ctx.host`.
    reads_paths: tuple[str, ...] = ()
    changes_paths: tuple[str, ...] = ()

    #: The types of proxy that it may run for; "image" stands for an image that is being built.
    #: A proxy's jobs run in the master, so it must reach a machine only through its context.
    proxies: tuple[str, ...] = ()
    #: A pillar template may call it, if its effect is `reads`. Those also run in the master.
    in_pillar: bool = False

    def runs_for(self, proxy_type: str) -> bool:
        return self.proxies == ANY_PROXY or proxy_type in self.proxies
