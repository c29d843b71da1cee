"""`sentinel ssh`: runs a function on a roster's hosts, with no enrolment and no queue.

So it needs no proxy and no running master. It is authorised and audited like any job.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import msgspec

from sentinel.control.jobs import outbox
from sentinel.control.jobs.fleet import Member
from sentinel.core.config.arguments import parse_arguments
from sentinel.core.secrets.backends import secret_backends
from sentinel.core.secrets.masking import known_secrets
from sentinel.core.targeting.expression import parse
from sentinel.core.targeting.matching import compile_tree, reads
from sentinel.master.services import Services
from sentinel.model.errors import Invalid, NoAnswer, brief
from sentinel.model.jobs import Job, Request, Result
from sentinel.model.names import Principal
from sentinel.model.values import Data, to_json
from sentinel.plugin.registry import find_function

if TYPE_CHECKING:
    from sentinel.host.proxies.types.ssh import SshProxy

#: The work for one host. Its second argument raises once the caller has disconnected.
Work = Callable[["SshProxy", Callable[[], None]], Result]


class Hosts(msgspec.Struct, kw_only=True):
    target: str
    target_type: str = "glob"
    roster: str | None = None
    width: Annotated[int, msgspec.Meta(ge=1, le=200)] = 25


class Run(Hosts, kw_only=True):
    function: str
    words: list[str] = []
    kwargs: Data = {}


class Enrol(Hosts, kw_only=True):
    master: str
    package: str | None = None
    sha256: str | None = None
    id: str | None = None


def _roster(services: Services, principal: Principal, file: str | None) -> list[SshProxy]:
    from sentinel.host.proxies.definitions import read_proxies
    from sentinel.host.proxies.types import ssh

    config = services.config
    if file:
        # A roster names the master's keys, and may have it run a ProxyCommand.
        services.authorizer.require(principal, "administer")
    else:
        hosts = []
        for proxy, common in read_proxies(config):
            if isinstance(proxy, ssh.SshProxy):
                proxy.given_grains |= common.grains
                hosts.append(proxy)
        if hosts:
            return hosts
    with secret_backends(config.paths, config.settings).resolving_secrets():
        return ssh.proxies("", ssh.Settings(file or "roster"), config)


def _resolve(services: Services, principal: Principal, args: Hosts) -> list[SshProxy]:
    tree = parse(args.target, args.target_type, services.fleet.nodegroups)
    if "pillar" in reads(tree):
        raise Invalid("a roster's hosts cannot be targeted by pillar")
    matches = compile_tree(tree)
    hosts = [
        host
        for host in _roster(services, principal, args.roster)
        if matches(Member(services.fleet, host.id, to_json(host.given_grains)))
    ]
    if not hosts:
        raise NoAnswer(f"no host in the roster matches {brief(args.target)}")
    return sorted(hosts, key=lambda host: host.id)


def _on_each(
    services: Services, job: Job, hosts: list[SshProxy], width: int, work: Work
) -> Iterator[Data | None]:
    """Do the work on each host. If the caller disconnects, the jobs are recorded as killed."""
    from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

    from sentinel.host.running_jobs import KILLED, Stopped

    caller_left = threading.Event()

    def check() -> None:
        if caller_left.is_set():
            raise Stopped

    def run_on_host(host: SshProxy) -> Data:
        try:
            check()
            result = work(host, check)
        except Stopped:
            result = KILLED
        except Exception as error:
            result = Result.of_error(error)
        value = known_secrets().mask(result.value)
        with services.store.transaction() as tx:
            outbox.record_unqueued_return(
                tx, job, host.id, Result(value, result.status, result.retcode)
            )
        reply = {"status": result.status, "return": value, "retcode": result.retcode}
        return {"minion": host.id, **reply}

    with ThreadPoolExecutor(width, "ssh") as pool:
        try:
            pending = {pool.submit(run_on_host, host) for host in hosts}
            yield {"jid": job.jid, "minions": [host.id for host in hosts]}
            while pending:
                done, pending = wait(pending, 0.5, FIRST_COMPLETED)
                yield from (each.result() for each in done)
                yield None
        finally:
            caller_left.set()


def run(services: Services, principal: Principal, args: Run) -> Iterator[Data | None]:
    """Yields the job's `jid` and `minions`, and then one reply for each host."""
    from sentinel.control.access.roles import Call
    from sentinel.master.operations.ssh_context import run_over_ssh

    function = find_function("local", args.function)
    positional, named = parse_arguments(function, args.words)
    named |= args.kwargs
    # Authorise before reading the roster, whose errors not everyone may see.
    services.authorizer.require_call(principal, Call("local", function, positional, named), [])
    hosts = _resolve(services, principal, args)
    request = Request("local", args.function, positional, named, args.target, args.target_type)
    job = services.submitter.record(services.store, principal, request, [host.id for host in hosts])
    yield from _on_each(
        services, job, hosts, args.width, lambda *each: run_over_ssh(services, job, *each)
    )


def enrol(services: Services, principal: Principal, args: Enrol) -> Iterator[Data | None]:
    from sentinel.master.operations.ssh_enrolment import Enrolment

    hosts = _resolve(services, principal, args)
    if args.id and len(hosts) > 1:
        raise Invalid(f"--id is for one host, and {len(hosts)} match")
    enrolment = Enrolment(services, principal, args.master, args.package, args.sha256, args.id)
    # An enrolment is authorised and audited as the script that it runs on the host.
    script = {"source": "bootstrap.sh", "args": enrolment.describe()}
    request = Request("local", "cmd.script", [], script, args.target, args.target_type)
    job = services.submitter.record(services.store, principal, request, [host.id for host in hosts])
    yield from _on_each(services, job, hosts, args.width, enrolment.carry_out)
