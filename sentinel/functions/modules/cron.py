"""Users' crontabs."""

from sentinel.host.system import crontab as cron
from sentinel.host.system.crontab import FIELDS, Crontab, Job
from sentinel.host.system.names import Line, OperatorLine, UserName
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))


def _save_if(crontab: Crontab, outcome: str | None, otherwise: str = "present") -> str:
    if outcome:
        crontab.save()
    return outcome or otherwise


@function("reads", secret_return=True, example="cron.raw_cron root")
def raw_cron(ctx: Context, user: UserName) -> str:
    """Return a user's crontab as text."""
    return Crontab(ctx.host, user).text


@function("reads", secret_return=True, example="cron.list_tab root")
def list_tab(ctx: Context, user: UserName) -> Data:
    """Return the managed jobs and variables, and in `pre` all other lines."""
    crontab = Crontab(ctx.host, user)
    listing: Data = {"pre": crontab.unmanaged, "crons": [], "special": []}
    for job in crontab.jobs:
        view = job._asdict()
        when = view.pop("when")
        view["comment"] = job.comment or (job.identifier and "")
        kind, keys = ("special", ["spec"]) if len(when) == 1 else ("crons", list(FIELDS))
        listing[kind].append(dict(zip(keys, when, strict=True)) | view)
    variables = [{"name": key, "value": text} for key, text in crontab.variables.items()]
    return listing | {"env": variables}


@function("changes", idempotent=True, example="cron.set_job root 0 3 '*' '*' '*' 'aide --check'")
def set_job(
    ctx: Context,
    user: UserName,
    minute: cron.Field,
    hour: cron.Field,
    daymonth: cron.Field,
    month: cron.Field,
    dayweek: cron.Field,
    cmd: cron.Command,
    commented: bool = False,
    comment: cron.Comment | None = None,
    identifier: Line | None = None,
) -> str:
    """Add or change a job. Returns "new", "updated" or "present"."""
    crontab, when = Crontab(ctx.host, user), (minute, hour, daymonth, month, dayweek)
    return _save_if(crontab, crontab.set_job(Job(cmd, when, identifier, comment, commented)))


@function("changes", idempotent=True, example="cron.set_special root @daily 'aide --check'")
def set_special(
    ctx: Context,
    user: UserName,
    special: cron.Special,
    cmd: cron.Command,
    commented: bool = False,
    comment: cron.Comment | None = None,
    identifier: Line | None = None,
) -> str:
    """Add or change a job with a schedule such as @daily."""
    crontab = Crontab(ctx.host, user)
    return _save_if(crontab, crontab.set_job(Job(cmd, (special,), identifier, comment, commented)))


@function("changes", idempotent=True, example="cron.rm_job root 'aide --check'")
def rm_job(ctx: Context, user: UserName, cmd: Line, *, identifier: Line | None = None) -> str:
    """Remove a managed job. Returns "removed" or "absent"."""
    if job := (crontab := Crontab(ctx.host, user)).find(cmd, identifier):
        crontab.jobs.remove(job)
    return _save_if(crontab, "removed" if job else None, "absent")


@function("changes", idempotent=True, example="cron.set_env root MAILTO security@example.org")
def set_env(ctx: Context, user: UserName, name: cron.Variable, value: OperatorLine) -> str:
    """Set a variable. Returns "new", "updated" or "present"."""
    crontab = Crontab(ctx.host, user)
    return _save_if(crontab, crontab.set_variable(name, value))


@function("changes", idempotent=True, example="cron.rm_env root MAILTO")
def rm_env(ctx: Context, user: UserName, name: cron.Variable) -> str:
    """Remove a managed variable. Returns "removed" or "absent"."""
    crontab = Crontab(ctx.host, user)
    was_set = crontab.variables.pop(name, None) is not None
    return _save_if(crontab, "removed" if was_set else None, "absent")
