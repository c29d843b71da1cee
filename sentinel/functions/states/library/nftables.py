"""Tables, chains and rules in nftables. With `save`, a change is also kept for the next boot."""

from functools import partial
from typing import Annotated, Any, Literal

from sentinel.host.system.nftables import OPTIONS, Family, Table, TableName, rule_text
from sentinel.host.system.rule_options import Chain, Save, with_options
from sentinel.model.errors import Invalid
from sentinel.model.kinds import between
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import ArgumentGroup
from sentinel.plugin.states import Change, Changes, NotYet, state

Hook = Literal["prerouting", "input", "forward", "output", "postrouting"]


class _Where(ArgumentGroup):
    table: TableName = "filter"
    family: Family = "ipv4"
    save: Save = False


def _change(table: Table, name: str, command: str, save: Save = False) -> Change:
    return Change(command, {"locale": name}, partial(table.change, command, save))


def _require_chain(table: Table, chain: str) -> str:
    if (body := table.chains().get(chain)) is None:
        raise NotYet(f"the table {table.name} has no chain {chain}")
    return body


def _add(
    ctx: Context, where: _Where, name: str, chain: str, position: int | None, rule: Data
) -> Changes:
    table = Table(ctx, where.table, where.family)
    _require_chain(table, chain)
    rules = table.rules(chain)
    if table.as_listed(rule) in dict(rules):
        return
    command = f"add rule {table.name} {chain}"
    if position and position <= len(rules):
        command = f"insert rule {table.name} {chain} position {rules[position - 1][1]}"
    yield _change(table, name, f"{command} {rule_text(rule)}", where.save)


@with_options(OPTIONS)
@state(example="nftables.append web chain=input proto=tcp dport=443 jump=accept")
def append(ctx: Context, name: str, chain: Chain, *, where: _Where, **rule: Any) -> Changes:
    """Add a rule at the end of a chain, unless it is there. `!` before a value negates it."""
    return _add(ctx, where, name, chain, None, rule)


@with_options(OPTIONS)
@state(example="nftables.insert ssh position=1 chain=input proto=tcp dport=22 jump=accept")
def insert(
    ctx: Context,
    name: str,
    chain: Chain,
    position: Annotated[int, between(1, 1 << 20)] = 1,
    *,
    where: _Where,
    **rule: Any,
) -> Changes:
    """Add a rule at a position in a chain, unless it is there. 1 is the first."""
    return _add(ctx, where, name, chain, position, rule)


@with_options(OPTIONS)
@state(example="nftables.delete telnet chain=input proto=tcp dport=23 jump=accept")
def delete(ctx: Context, name: str, chain: Chain, *, where: _Where, **rule: Any) -> Changes:
    """Remove a rule from a chain."""
    nft = Table(ctx, where.table, where.family)
    listed = nft.as_listed(rule)
    if handles := [handle for text, handle in nft.rules(chain) if text == listed]:
        commands = (f"delete rule {nft.name} {chain} handle {handle}" for handle in handles)
        yield _change(nft, name, "; ".join(commands), where.save)


@state(example="nftables.table_present filter family=inet")
def table_present(ctx: Context, name: TableName, family: Family = "ipv4") -> Changes:
    """Create a table, unless it exists."""
    if not (table := Table(ctx, name, family)).exists():
        yield _change(table, name, f"add table {table.name}")


@state(example="nftables.table_absent filter")
def table_absent(ctx: Context, name: TableName, family: Family = "ipv4") -> Changes:
    """Remove a table, with all that is in it."""
    if (table := Table(ctx, name, family)).exists():
        yield _change(table, name, f"delete table {table.name}")


@state(example="nftables.chain_present input table_type=filter hook=input priority=0")
def chain_present(
    ctx: Context,
    name: Chain,
    table: TableName = "filter",
    table_type: Literal["filter", "nat", "route"] | None = None,
    hook: Hook | None = None,
    priority: int | None = None,
    family: Family = "ipv4",
) -> Changes:
    """Create a chain, unless it exists. A type, a hook and a priority make it a base chain."""
    nft = Table(ctx, table, family)
    if (table_type, hook, priority).count(None) not in (0, 3):
        raise Invalid("table_type, hook and priority go together", hint="give all three, or none")
    if not nft.exists():
        raise NotYet(f"there is no table {nft.name}")
    if name not in nft.chains():
        base = f" {{ type {table_type} hook {hook} priority {priority}; }}" if hook else ""
        yield _change(nft, name, f"add chain {nft.name} {name}{base}")


@state(example="nftables.chain_absent web")
def chain_absent(
    ctx: Context, name: Chain, table: TableName = "filter", family: Family = "ipv4"
) -> Changes:
    """Remove a chain, with its rules."""
    if name in (nft := Table(ctx, table, family)).chains():
        chain = f"chain {nft.name} {name}"
        yield _change(nft, name, f"flush {chain}; delete {chain}")


@state(example="nftables.set_policy closed chain=forward policy=drop")
def set_policy(
    ctx: Context, name: str, chain: Chain, policy: Literal["accept", "drop"], *, where: _Where
) -> Changes:
    """Set what a base chain does with a packet that no rule matches."""
    nft = Table(ctx, where.table, where.family)
    if f"; policy {policy};\n" not in _require_chain(nft, chain):
        command = f"add chain {nft.name} {chain} {{ policy {policy}; }}"
        yield _change(nft, name, command, where.save)


@state(example="nftables.flush empty chain=forward")
def flush(
    ctx: Context,
    name: str,
    chain: Chain | None = None,
    ignore_absence: bool = False,
    *,
    where: _Where,
) -> Changes:
    """Remove all rules from a chain, or from a whole table."""
    nft = Table(ctx, where.table, where.family)
    subject = f"chain {nft.name} {chain}" if chain else f"table {nft.name}"
    if not ignore_absence and not (chain in nft.chains() if chain else nft.exists()):
        raise NotYet(f"there is no {subject}")
    if any(map(nft.rules, [chain] if chain else nft.chains())):
        yield _change(nft, name, f"flush {subject}", where.save)
