"""Rules, chains and policies in iptables. With `save`, a change is also kept for the next boot."""

from functools import partial
from typing import Annotated, Any, Literal

from sentinel.host.system.iptables import OPTIONS, Family, Iptables, Table, rule_words
from sentinel.host.system.rule_options import Chain, Save, with_options
from sentinel.model.errors import Invalid
from sentinel.model.kinds import between
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup
from sentinel.plugin.states import Change, Changes, NotYet, state

Position = Annotated[int, between(-1, 1 << 20)]


class _Where(ArgumentGroup):
    table: Table = "filter"
    family: Family = "ipv4"
    save: Save = False

    def open(self, ctx: Context, chain: str | None = None) -> Iptables:
        """Return the table, which must have the chain if one is named."""
        tables = Iptables(ctx, self.table, self.family)
        if chain and chain not in tables.policies():
            raise NotYet(f"the table {self.table} has no chain {chain}")
        return tables


def _change(tables: Iptables, name: str, save: Save, *command: str) -> Change:
    apply = partial(tables.change, partial(tables.run, *command), save)
    return Change(" ".join(command).removeprefix("--"), {"locale": name}, apply)


@with_options(OPTIONS)
@state(example="iptables.append web chain=INPUT protocol=tcp dport=443 jump=ACCEPT")
def append(ctx: Context, name: str, chain: Chain, *, where: _Where, **rule: Any) -> Changes:
    """Add a rule at the end of a chain, unless it is there. `!` before a value negates it."""
    tables, words = where.open(ctx, chain), rule_words(rule)
    if not tables.has(chain, words):
        yield _change(tables, name, where.save, "--append", chain, *words)


@with_options(OPTIONS)
@state(example="iptables.insert ssh position=1 chain=INPUT protocol=tcp dport=22 jump=ACCEPT")
def insert(
    ctx: Context, name: str, chain: Chain, position: Position = 1, *, where: _Where, **rule: Any
) -> Changes:
    """Add a rule at a position in a chain, unless it is there. 1 is the first, and -1 the last."""
    tables, words = where.open(ctx, chain), rule_words(rule)
    if not tables.has(chain, words):
        place = ("--append", chain) if position < 0 else ("--insert", chain, str(position))
        yield _change(tables, name, where.save, *place, *words)


@with_options(OPTIONS)
@state(example="iptables.delete telnet chain=INPUT protocol=tcp dport=23 jump=ACCEPT")
def delete(ctx: Context, name: str, chain: Chain, *, where: _Where, **rule: Any) -> Changes:
    """Remove a rule from a chain."""
    tables, words = where.open(ctx), rule_words(rule)

    def remove() -> None:
        while tables.has(chain, words):
            tables.run("--delete", chain, *words)

    if chain in tables.policies() and tables.has(chain, words):
        apply = partial(tables.change, remove, where.save)
        yield Change(f"delete {chain} {' '.join(words)}", {"locale": name}, apply)


@state(example="iptables.chain_present web")
def chain_present(
    ctx: Context, name: Chain, table: Table = "filter", family: Family = "ipv4"
) -> Changes:
    """Create a chain, unless it exists."""
    if name not in (tables := Iptables(ctx, table, family)).policies():
        yield _change(tables, name, False, "--new-chain", name)


@state(example="iptables.chain_absent web")
def chain_absent(
    ctx: Context, name: Chain, table: Table = "filter", family: Family = "ipv4"
) -> Changes:
    """Remove a chain, with its rules."""
    policies = (tables := Iptables(ctx, table, family)).policies()
    if policies.get(name):
        raise Invalid(f"{name} is built in", hint="iptables.flush empties it")
    if name in policies:
        yield _change(tables, name, False, "--flush", name)
        yield _change(tables, name, False, "--delete-chain", name)


@state(example="iptables.set_policy closed chain=FORWARD policy=DROP")
def set_policy(
    ctx: Context, name: str, chain: Chain, policy: Literal["accept", "drop"], *, where: _Where
) -> Changes:
    """Set what a built-in chain does with a packet that no rule matches."""
    tables = where.open(ctx, chain)
    if tables.policies()[chain] != policy.upper():
        yield _change(tables, name, where.save, "--policy", chain, policy.upper())


@state(example="iptables.flush empty chain=FORWARD")
def flush(ctx: Context, name: str, chain: Chain | None = None, *, where: _Where) -> Changes:
    """Remove all rules from a chain, or from a whole table."""
    tables = where.open(ctx, chain)
    if tables.rules(chain):
        yield _change(tables, name, where.save, "--flush", *([chain] if chain else []))
