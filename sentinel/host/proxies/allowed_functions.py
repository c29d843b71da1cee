"""What may run for a proxy. All else would act on the master."""

from fnmatch import fnmatchcase

from sentinel.model.errors import Refused
from sentinel.plugin.functions import Function
from sentinel.plugin.proxy import Proxy
from sentinel.plugin.states import State

_ANYWHERE = (
    *("test.*", "sys.*", "lease.*", "state.*", "saltutil.*", "pillar.*", "config.*", "mine.*"),
    *(
        "grains.get",
        "grains.item*",
        "grains.ls",
        "grains.has_value",
        "grains.equals",
        "grains.filter_by",
    ),
    *("slsutil.*", "defaults.*", "match.*", "log.*", "event.send", "key.finger*"),
)
_STATES_ANYWHERE = ("test.*", "module.*")


def permit(proxy: Proxy, function: Function) -> None:
    is_state = isinstance(function, State)
    own = proxy.states if is_state else proxy.functions
    if not any(
        fnmatchcase(function.name, each)
        for each in (*own, *(_STATES_ANYWHERE if is_state else _ANYWHERE))
    ):
        raise Refused(
            f"{'the state ' * is_state}{function.name} is not for a {proxy.type} proxy",
            hint=f"it has {', '.join(own)}" if own else None,
        )
