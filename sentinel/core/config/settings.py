"""What the `master` and `minion` files can say. A package reads the sections that it owns."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import msgspec

from sentinel.core.config.schema import Credential, build
from sentinel.core.config.yamlfile import place_of
from sentinel.model.errors import Invalid, brief
from sentinel.model.keys import SSH_FINGERPRINT
from sentinel.model.kinds import AbsolutePath, Duration, Kind, Name, Port, Size, between
from sentinel.model.limits import Budget
from sentinel.model.names import parse_name
from sentinel.model.values import Data

if TYPE_CHECKING:
    from sentinel.plugin.proxy import Proxy

Role = Literal["master", "minion"]
LogLevel = Literal[
    "all", "garbage", "trace", "debug", "profile", "info", "warning", "error", "critical", "quiet"
]
LogFormat = Literal["text", "json"]

SQLITE = "sqlite"


def _parse_protected(value: object) -> str:
    from sentinel.model.network import format_network, parse_network

    return format_network(parse_network(value))


def _parse_fingerprint(value: object) -> str:
    digits = str(value).strip().lower().replace(":", "")
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise Invalid(
            f"{brief(value)} is not a fingerprint",
            hint="copy it from `sentinel key -F` on the master, where its own is master.pub",
        )
    return bytes.fromhex(digits).hex(":")


Fingerprint = Annotated[str, Kind("fingerprint", _parse_fingerprint)]


def _parse_ssh_fingerprint(value: object) -> str:
    if not re.fullmatch(SSH_FINGERPRINT, str(value)):
        raise Invalid(
            f"{brief(value)} is not an SSH key's fingerprint",
            hint="give the SHA256:... that `ssh-keygen -lf FILE` shows",
        )
    return str(value)


def _parse_allowed_name(value: object) -> str:
    from sentinel.model.hostnames import parse_allowed

    return parse_allowed(value)


def _parse_table(value: object) -> str:
    if not re.fullmatch(r"sentinel[a-z0-9_]{0,20}", str(value)):
        raise Invalid(f"{brief(value)} must be `sentinel`, then letters, digits or underscores")
    return str(value)


def parse_store(value: Any) -> Any:
    """A reference to a credential is left for whoever opens the store."""
    if isinstance(value, dict) or re.match("postgres(ql)?://", str(value)):
        return value
    if str(value).lower() != SQLITE:
        # Not quoted, since it may hold a password.
        raise Invalid("expected sqlite, or a URL like postgresql://USER@HOST/NAME")
    return SQLITE


def _parse_mapping(value: object) -> Data:
    if not isinstance(value, dict):
        raise Invalid(f"expected `key: value` lines, got {brief(value)}")
    return value


def _parse_labels(value: object) -> Data:
    for minions, labels in (given := _parse_mapping(value)).items():
        if not (isinstance(labels, dict) and re.fullmatch(r"[][\w.*?!-]+", minions)):
            raise Invalid(
                f"{brief(minions)} must be an id or a glob, with `key: value` lines under it",
                hint="write it like `'web*': {role: web}`",
                at=place_of(given, minions),
            )
    return given


def _parse_budgets(value: object) -> dict[str, Budget]:
    given = _parse_mapping(value)
    return {name: build(Budget, node or {}, place_of(given, name)) for name, node in given.items()}


Networks = list[Annotated[str, Kind("network", _parse_protected)]]
#: By a glob of functions.
Budgets = Annotated[dict[str, Budget], Kind("budgets", _parse_budgets)]
#: A mapping that keeps its line numbers, for the package that reads it.
Section = Annotated[Data, Kind("a mapping", _parse_mapping)]


class Quota(msgspec.Struct, kw_only=True):
    """For each lane of each minion."""

    #: Records a second, once a burst is used up.
    rate: Annotated[int, between(1, 1_000_000_000)] = 250
    burst: Annotated[int, between(1, 1_000_000_000)] = 5000
    #: Bytes at once, and in each period after that.
    storage: Size = 512 << 20
    period: Duration = 86400


class Region(msgspec.Struct, kw_only=True):
    """What a central master allows one syndic."""

    #: Globs of the ids that it may speak for.
    minions: list[str]
    #: Globs of the files in reactor.d that it may take.
    rules: list[str] = []
    quota: Quota = msgspec.field(
        default_factory=lambda: Quota(rate=2500, burst=50_000, storage=1 << 30)
    )


def _parse_syndics(value: object) -> dict[str, Region]:
    given = _parse_mapping(value)
    return {
        parse_name(name): build(Region, node or {}, place_of(given, name))
        for name, node in given.items()
    }


class Deadlines(msgspec.Struct, kw_only=True):
    """How long a scanner's finding may stay open."""

    critical: Duration = 7 * 86400
    high: Duration = 30 * 86400
    medium: Duration = 90 * 86400
    low: Duration = 180 * 86400


class CertificateSettings(msgspec.Struct, kw_only=True):
    #: By a glob of ids.
    names: dict[str, list[Annotated[str, Kind("DNS name or network", _parse_allowed_name)]]]
    max_ttl: Duration = 90 * 86400
    vault: Section = {}
    vault_mount: str = "pki"
    vault_role: str = "sentinel"


class SharedSettings(msgspec.Struct, kw_only=True):
    root_dir: str = ""
    log_level: LogLevel = "info"
    log_format: LogFormat = "text"
    protected: Networks = []
    keep_jobs_seconds: Duration = 86400
    file_roots: dict[str, list[str]] = msgspec.field(default_factory=lambda: {"base": ["states"]})
    pillar_roots: dict[str, list[str]] = msgspec.field(default_factory=lambda: {"base": ["pillar"]})
    pillar_source_merging_strategy: Literal["smart", "recurse", "overwrite"] = "smart"
    pillar_merge_lists: bool = False
    nodegroups: Section = {}
    secrets: Section = {}
    gpg_keydir: str = "gpgkeys"
    schedule: Section = {}


class MasterSettings(SharedSettings, kw_only=True):
    interface: str = "127.0.0.1"
    publish_port: Port = 4505
    ret_port: Port = 4506
    store: Annotated[Any, Kind("sqlite or a URL", parse_store)] = SQLITE
    #: Its name among the masters that share a store; by default the host's.
    master_id: Name | None = None
    master_timeout: Duration = 2
    max_pending_keys: Annotated[int, between(1, 1_000_000)] = 1000
    keep_events: Duration = 30 * 86400
    keep_events_size: Size = 2 << 30
    keep_evidence: Duration = 90 * 86400
    keep_audit: Duration = 365 * 86400
    audit_checkpoint_interval: Duration = 60
    #: For each minion.
    evidence_quota: Size = 512 << 20
    minion_quota: Quota = msgspec.field(default_factory=Quota)
    certificates: CertificateSettings | None = None
    vuln_deadlines: Deadlines = msgspec.field(default_factory=Deadlines)
    job_ttl: Duration = 3600
    reactor_max_depth: Annotated[int, between(1, 100)] = 8
    reactor_max_keys: Annotated[int, between(1, 100_000_000)] = 1_000_000
    rule_budgets: Budgets = {}
    fleet_budgets: Budgets = {}
    block_private_addresses: bool = False
    reactor: Any = None
    tickets: Section = {}
    notify: Section = {}
    forwarders: Section = {}
    proxies: Section = {}
    proxies_on: Name | None = None
    credentials: Section = {}
    api: Section | None = None
    roles: Section = {}
    publisher_acl: Section = {}
    publisher_acl_blacklist: Section = {}
    sudo_acl: bool = False
    labels: Annotated[dict[str, Data], Kind("labels", _parse_labels)] = {}
    order_masters: bool = False
    syndics: Annotated[dict[str, Region], Kind("syndics", _parse_syndics)] = {}
    syndic_id: Name | None = None
    syndic_master: list[str] = []
    syndic_master_port: Port = 4506
    syndic_publish_port: Port | None = None
    syndic_finger: Fingerprint | None = None
    syndic_heartbeat_interval: Duration = 5
    syndic_events: list[str] = msgspec.field(
        default_factory=lambda: ["sentinel/beacon/*", "sentinel/minion/*/logins"]
    )
    syndic_rules: list[str] = []
    syndic_states: list[str] = []
    syndic_files_interval: Duration = 60

    def __post_init__(self) -> None:
        if self.order_masters != bool(self.syndics):
            hint = "set `order_masters: true`, and `syndics: {NAME: {minions: [GLOB]}}`"
            raise Invalid("order_masters and syndics go together", hint=hint)
        if self.syndic_master and not self.syndic_id:
            hint = "give the name that the central master lists under `syndics`"
            raise Invalid("syndic_master needs syndic_id", hint=hint)

    @property
    def name(self) -> str:
        return self.master_id or os.uname().nodename

    @property
    def runs_proxies(self) -> bool:
        return bool(self.proxies) and self.proxies_on in (None, self.name)


class MinionSettings(SharedSettings, kw_only=True):
    id: Name | None = None
    master: list[str] = msgspec.field(default_factory=lambda: ["127.0.0.1"])
    random_master: bool = False
    master_port: Port = 4506
    publish_port: Port | None = None
    master_finger: Fingerprint | None = None
    enrol_token: Credential | None = None
    acceptance_wait_time: Duration = 2
    reconnect_max: Duration = 5
    heartbeat_interval: Duration | None = None
    spool_size: Size = 256 << 20
    spool_keep: Duration = 3600
    protect_resolvers: bool = True
    firewall_table: Annotated[str, Kind("table", _parse_table)] = "sentinel"
    firewall_backend: Literal["auto", "nftables", "iptables"] = "auto"
    protected_users: list[str] = []
    #: Globs for executables.
    protected_processes: list[AbsolutePath] = []
    protected_paths: list[AbsolutePath] = []
    protected_keys: list[Annotated[str, Kind("fingerprint", _parse_ssh_fingerprint)]] = []
    lease_warning: Duration = 60
    evidence_spool_size: Size = 256 << 20
    compliance_root: AbsolutePath | None = None
    file_client: Literal["remote", "local"] = "remote"
    saltenv: str | None = None
    failhard: bool = False
    test: bool = False
    mine_functions: Data = {}
    #: In minutes, as in Salt.
    mine_interval: Annotated[int, between(1, 525_600)] = 60
    grains: Data = {}
    beacons: Any = None

    @property
    def master_ports(self) -> tuple[int, int]:
        """For enrolment, and for all else."""
        return self.publish_port or self.master_port - 1, self.master_port

    @property
    def heartbeat(self) -> float:
        """Quicker when there is another master to turn to."""
        return min(max(self.heartbeat_interval or (1 if self.master[1:] else 5), 0.1), 60)


class Paths(NamedTuple):
    """Where one daemon keeps its things."""

    config: Path
    keys: Path
    state: Path
    run: Path

    def beside_state(self, name: str) -> Path:
        """For what must outlast a state folder that is put back to a copy."""
        return self.state.with_name(f"{self.state.name}-{name}")

    def roots(self, setting: dict[str, list[str]]) -> dict[str, list[Path]]:
        return {name: [self.config / root for root in roots] for name, roots in setting.items()}


class MasterConfig(NamedTuple):
    settings: MasterSettings
    paths: Paths
    notices: list[str]

    def taken(self, kind: Literal["rules", "states"]) -> Path:
        """Where a regional master keeps what it has taken from the central one."""
        return self.paths.state / "central" / kind

    def served_roots(self) -> dict[str, list[Path]]:
        roots = self.paths.roots(self.settings.file_roots)
        if self.settings.syndic_master and self.settings.syndic_states:
            roots.setdefault("base", []).append(self.taken("states"))
        return roots


class MinionConfig(NamedTuple):
    settings: MinionSettings
    paths: Paths
    notices: list[str]
    id: str
    #: Salt's keys that mean nothing here. A template may still ask for them.
    extras: Data
    #: What it acts on, if that is not this host.
    proxy: "Proxy | None" = None
