"""The part of `Context` that is the same on a minion and on the master."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from sentinel.core.config.settings import Paths, SharedSettings
from sentinel.host.local import LocalHost
from sentinel.model.errors import Invalid, Refused
from sentinel.model.leases import PACKET_FILTER_KINDS
from sentinel.model.values import Data
from sentinel.plugin.containment import ContainmentAction
from sentinel.plugin.context import Files, JobInfo, Leases, LeaseTerms, Minion, Scope, Upstream
from sentinel.plugin.functions import Exited, Function
from sentinel.plugin.registry import find_action, find_function

if TYPE_CHECKING:
    from sentinel.plugin.proxy import Proxy

Value = TypeVar("Value")


#: The settings that templates may see. The rest hold credentials, or mean nothing to a template.
_SHOWN_SETTINGS = (
    *("master", "master_port", "publish_port", "firewall_table", "compliance_root", "file_client"),
    *("saltenv", "failhard", "test", "mine_functions", "nodegroups", "file_roots", "pillar_roots"),
)


def salt_options(paths: Paths, settings: SharedSettings, minion: str, command: str) -> Data:
    shown = {name: getattr(settings, name) for name in _SHOWN_SETTINGS if hasattr(settings, name)}
    if isinstance(masters := shown.get("master"), list) and len(masters) == 1:
        shown["master"] = masters[0]
    return {
        **copy.deepcopy(shown),
        "id": minion,
        "config_dir": str(paths.config),
        "cachedir": str(paths.state / "cache"),
        "pki_dir": str(paths.keys),
        "gpg_keydir": str(paths.config / settings.gpg_keydir),
        "pillarenv": None,
        "renderer": "jinja|yaml",
        # Formulas look at this to tell a minion from salt-ssh.
        "__cli": command,
        "__role": "minion",
    }


class BaseContext(ABC):
    """Implements `Context`. A subclass says where grains, settings and the master come from."""

    marks_plain_words = False

    def __init__(self, name: str, job: JobInfo) -> None:
        self.id = name
        self.job = job
        self.scope = Scope()
        self.host = LocalHost()
        self.job_cache: dict[str, Any] = {}
        self._pillar: Data | None = None

    def _once(self, key: str, make: Callable[[], Value]) -> Value:
        """Make a value on first use, and share it with every scope of the job."""
        if key not in self.job_cache:
            self.job_cache[key] = make()
        value: Value = self.job_cache[key]
        return value

    def checkpoint(self, name: str, compute: Callable[[], Value], *, resumes: bool = True) -> Value:
        return compute()

    @abstractmethod
    def _load_grains(self) -> Data: ...

    @abstractmethod
    def _load_upstream(self) -> Upstream: ...

    @abstractmethod
    def _load_options(self) -> Data: ...

    @property
    @abstractmethod
    def cache_dir(self) -> Path: ...

    @property
    @abstractmethod
    def leases(self) -> Leases: ...

    @abstractmethod
    def send_event(self, tag: str, data: Data) -> None: ...

    @property
    def minion(self) -> Minion:
        raise Refused("only a minion can do this", hint="use local. with a tgt, not caller.")

    @property
    def proxy(self) -> "Proxy":
        raise Refused(f"{self.id} is not a proxy", hint="target one of the master's `proxies`")

    @property
    def grains(self) -> Data:
        return self._once("grains", self._load_grains)

    @property
    def options(self) -> Data:
        return self._once("options", self._load_options)

    @property
    def upstream(self) -> Upstream:
        return self._once("upstream", self._load_upstream)

    @property
    def files(self) -> Files:
        return self.upstream.files

    @property
    def labels(self) -> Data:
        return self.upstream.targeting.labels

    @property
    def pillar(self) -> Data:
        return self._once("pillar", self.upstream.pillar) if self._pillar is None else self._pillar

    def with_scope(self, scope: Scope, pillar: Data | None = None) -> Self:
        scoped = copy.copy(self)
        scoped.scope, scoped._pillar = scope, self._pillar if pillar is None else pillar
        return scoped

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def _callable(self, name: str) -> Function:
        return find_function("local", name)

    def permit(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:  # noqa: B027
        """Allow every call. Subclasses with a policy or a proxy override this."""

    def call(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        from sentinel.core.guards.event_text import guard_call

        found = self._callable(function)
        self.permit(found, args, kwargs)
        positional, named = found.bind(*guard_call(found, args, kwargs))

        def run() -> Any:
            value = found.run(self, *positional, **named)
            return value.value if isinstance(value, Exited) else value

        if found.effect == "reads":
            return run()
        return self.checkpoint(found.name, run, resumes=found.idempotent or found.safety.resumes)

    def contain(self, action: type[ContainmentAction], subject: str, duration: float) -> Data:
        if action.kind in PACKET_FILTER_KINDS or find_action(action.kind) is not action:
            raise Invalid(
                f"the kind of lease {action.kind} is not declared, or belongs to another action",
                hint=f"give {action.__name__} its own kind, and name it in `@function(action=)`",
            )
        return self.leases.hold(action.kind, subject, LeaseTerms(duration), self.job).view(self.id)

    def render(self, source: str, name: str, variables: Data) -> str:
        from sentinel.core.render.text import render_text

        return render_text(self, source, name, variables)
