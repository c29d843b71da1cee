"""Makes a roster's host a minion, with the bootstrap script and a token for that host alone."""

import contextlib
import shlex
from collections.abc import Callable
from pathlib import Path

from sentinel.bus.keys import master_fingerprint
from sentinel.control.access import invitations
from sentinel.host.local import LocalHost
from sentinel.host.proxies.ssh.client import output_tail
from sentinel.host.proxies.types.ssh import SshProxy
from sentinel.host.system.web import is_web, without_secrets
from sentinel.master.services import Services
from sentinel.model.errors import Invalid, NoAnswer, Refused, SentinelError
from sentinel.model.jobs import Result
from sentinel.model.names import Principal, parse_name

_SCRIPT = Path(__file__).parents[2] / "host/proxies/cloud/bootstrap.sh"
_TOKEN_SECONDS = 3600


class Enrolment:
    def __init__(
        self,
        services: Services,
        principal: Principal,
        master: str,
        package: str | None,
        sha256: str | None,
        id: str | None,
    ) -> None:
        if package and not is_web(package) and not Path(package).is_file():
            raise Invalid(f"there is no package {package}")
        self._services, self._by, self._package = services, principal.name, package
        self._id = id and parse_name(id)
        self._finger = master_fingerprint(services.config.paths.keys)
        self._words = ["--master", master, "--master-finger", self._finger]
        self._words += ["--sha256", sha256] if sha256 else []

    def describe(self) -> str:
        package = ["--package", without_secrets(self._package)] if self._package else []
        return shlex.join([*self._words, *package, *(["--id", self._id] if self._id else [])])

    def carry_out(self, proxy: SshProxy, check: Callable[[], None]) -> Result:
        id, store, package = self._id or proxy.id, self._services.store, self._package
        if id in self._services.keyring.accepted:
            hint = f"choose another id with --id, or first run `sentinel key -d {id}`"
            raise Refused(f"{id} already has an accepted key, as a minion or as a proxy", hint=hint)
        with contextlib.closing(proxy.host()) as host:
            host.check = check
            host.write(script := f"{host.scratch()}/bootstrap.sh", [_SCRIPT.read_bytes()])
            if package and not is_web(package):
                host.write(copy := f"{host.scratch()}/package", LocalHost().chunks(package))
                package = copy
            argv = ["sh", script, *self._words, "--id", id, "--token-file", "-"]
            argv += ["--package", package] if package else []
            invitation = invitations.new_token(
                store, id, _TOKEN_SECONDS, self._by, master_finger=self._finger
            )
            token = invitation["token"]
            try:
                done = host.run(argv, stdin=token, env={"TMPDIR": host.scratch()})
                if done.retcode:
                    raise SentinelError(output_tail(done.stderr.replace(token, "")))
            except BaseException:
                with contextlib.suppress(NoAnswer):
                    invitations.withdraw(store, invitation["invitation"], self._by)
                raise
        return Result(output_tail(done.stdout.replace(token, "")))
