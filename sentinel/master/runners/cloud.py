"""Machines at a cloud provider, which enrol by themselves."""

from typing import Annotated

from sentinel.bus.keys import master_fingerprint
from sentinel.control.access import invitations
from sentinel.control.jobs import outbox
from sentinel.core.targeting import listed_names
from sentinel.host.proxies.cloud.profiles import Profiles
from sentinel.host.proxies.cloud.provider import Machine, Profile, Provider, user_data
from sentinel.host.proxies.definitions import read_proxies
from sentinel.master.runners._context import RunnerContext
from sentinel.model.errors import Invalid, NoAnswer, Refused, SentinelError, brief, suggest
from sentinel.model.jobs import Request
from sentinel.model.kinds import Kind
from sentinel.model.names import Principal, derive_id, parse_name
from sentinel.model.values import Data
from sentinel.plugin.functions import Exited, function
from sentinel.plugin.safety import Budget

Fixed = Annotated[str, Kind("name", parse_name, "fixed")]


def _parse_names(given: object) -> list[str]:
    return list(map(parse_name, listed_names(given if isinstance(given, list) else str(given))))


Names = Annotated[list[str], Kind("names", _parse_names)]


class _Cloud:
    def __init__(self, ctx: RunnerContext) -> None:
        self._ctx, self._asker = ctx, ctx.job.asker or Principal("", ())
        self.providers = {p.id: p for p, _ in read_proxies(ctx.config) if isinstance(p, Provider)}
        #: By name: the provider, the profile and the provider's id.
        self.created = {
            name: rest
            for name, *rest in ctx.db.query("SELECT name, provider, profile, id FROM machines")
        }
        self._listed: dict[str, list[Machine]] = {}

    def _provider(self, name: str) -> Provider:
        if name not in self.providers:
            hint = (
                suggest(name, self.providers) or "add it under `proxies` in the master's settings"
            )
            raise Invalid(f"there is no provider {brief(name)}", hint=hint)
        return self.providers[name]

    def machines(self, provider: str) -> list[Machine]:
        if provider not in self._listed:
            self._listed[provider] = self._provider(provider).machines()
        return self._listed[provider]

    def find(self, name: str) -> Machine | None:
        if name not in self.created:
            return None
        provider, _, id = self.created[name]
        return next(
            (m for m in self.machines(provider) if (m.id == id if id else m.name == name)), None
        )

    def _check_can_create(self, name: str, profile: Profile) -> None:
        provider = self._provider(profile.provider)
        if not (provider.master_address or profile.minion.get("master")):
            hint = "give the address at which its machines reach this master"
            raise Invalid(f"proxies: {provider.id}: master_address is missing", hint=hint)
        if any(each.name == name for each in self.machines(provider.id)):
            raise Refused(f"{provider.id} has a machine {name} that Sentinel did not make")
        if name in self._ctx.keyring.accepted:
            hint = f"choose another name, or `sentinel key -d {name}`"
            raise Refused(f"{name} is a minion already", hint=hint)

    def create(self, wanted: dict[str, tuple[str, Profile]], *, test: bool) -> Exited:
        """Create the missing machines. All are checked before any is created."""
        missing = {name: each for name, each in wanted.items() if not self.find(name)}
        for name, (_, profile) in missing.items():
            self._check_can_create(name, profile)
        report: Data = {}
        for name, (profile_name, profile) in wanted.items():
            try:
                machine = self.find(name) or (
                    None if test else self._create(name, profile_name, profile)
                )
            except SentinelError as error:
                return Exited({**report, name: {"error": str(error)}}, 1)
            if machine:
                self._save_id(name, machine)
            report[name] = {**(machine._asdict() if machine else {}), "new": name in missing}
        return Exited(report, 0)

    def _save_id(self, name: str, machine: Machine) -> None:
        with self._ctx.db.transaction() as tx:
            tx.execute("UPDATE machines SET id = ? WHERE name = ?", machine.id, name)

    def _create(self, name: str, profile_name: str, profile: Profile) -> Machine:
        ctx, provider = self._ctx, self._provider(profile.provider)
        cause, ttl = ctx.job.cause, profile.enrol_within
        jid, prepared = derive_id(ctx.job.jid, name), None
        if profile.states:
            mods = [] if profile.states == ["highstate"] else [",".join(profile.states)]
            request = Request("local", "state.apply", mods, {}, [name], "list")
            prepared = ctx.submitter.prepare(self._asker, cause, request, jid=jid, minions=[name])
        with ctx.db.transaction() as tx:
            # Record it first, so that a crash leaves no unknown machine.
            tx.upsert(
                "machines", {"name": name}, provider=provider.id, profile=profile_name, id=None
            )
            if prepared and not outbox.find(tx, jid):
                ctx.submitter.enqueue(tx, prepared, ttl=ttl)
        finger = master_fingerprint(ctx.config.paths.keys)
        token = invitations.new_token(
            ctx.db, name, ttl, self._asker.name, cause, master_finger=finger
        )
        script = user_data(name, profile, provider, ctx.config.settings, finger, token["token"])
        return provider.create(name, profile, script)

    def destroy(self, name: str) -> Data:
        ctx, by = self._ctx, self._asker.name
        if machine := self.find(name):
            self._provider(self.created[name][0]).destroy(machine.id)
        for each in invitations.current(ctx.db, "AND minion = ?", name):
            invitations.withdraw(ctx.db, each.name, by, ctx.job.cause)
        ctx.keyring.change("delete", ctx.keyring.candidates("delete", name, []), by, ctx.job.cause)
        # A later machine of this name must not inherit them.
        outbox.withdraw_all(ctx.db, name)
        with ctx.db.transaction() as tx:
            tx.execute("DELETE FROM machines WHERE name = ?", name)
        return {"id": machine and machine.id, "destroyed": bool(machine)}


@function(
    "changes",
    idempotent=True,
    rule_budget=Budget(actions=5, per=600),
    example="cloud.profile small web1,web2",
)
def profile(ctx: RunnerContext, prof: Fixed, instances: Names, test: bool = False) -> Exited:
    """Make machines from a profile. Each enrols by a one-time token, and then gets its states."""
    found = Profiles(ctx.config.paths.config).get(prof)
    return _Cloud(ctx).create(dict.fromkeys(instances, (prof, found)), test=test)


@function("changes", idempotent=True, example="cloud.map_run staging")
def map_run(ctx: RunnerContext, name: Fixed, test: bool = False) -> Exited:
    """Make the machines of cloud.maps.d/NAME.map that are not there yet."""
    return _Cloud(ctx).create(_map(ctx, name), test=test)


def _map(ctx: RunnerContext, name: str) -> dict[str, tuple[str, Profile]]:
    folder = ctx.config.paths.config
    return Profiles(folder).of_map(folder / "cloud.maps.d" / f"{name.removesuffix('.map')}.map")


@function("reads", example="cloud.query")
def query(ctx: RunnerContext) -> Data:
    """List the machines at each provider. Those that Sentinel made have a `profile`."""
    cloud = _Cloud(ctx)
    profiles = {
        find.id: created[1]
        for name, created in cloud.created.items()
        if created[0] in cloud.providers and (find := cloud.find(name))
    }
    return {
        provider: [
            {**each._asdict(), "profile": profiles.get(each.id)}
            for each in cloud.machines(provider)
        ]
        for provider in cloud.providers
    }


@function("changes", rule_budget=Budget(actions=5, per=600), example="cloud.destroy web1,web2")
def destroy(ctx: RunnerContext, instances: Names) -> Data:
    """Destroy machines that Sentinel made, and delete their keys."""
    cloud = _Cloud(ctx)
    for name in set(instances) - cloud.created.keys():
        raise NoAnswer(
            f"Sentinel made no machine {name}; nothing was destroyed",
            hint=suggest(name, cloud.created),
        )
    return {name: cloud.destroy(name) for name in instances}
