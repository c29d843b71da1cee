"""Lists and documents the functions and states that this minion has."""

from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import NoAnswer, brief
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import Function, function
from sentinel.plugin.registry import Family, all_functions, module_names
from sentinel.plugin.safety import ANY_PROXY, Safety

DEFAULT_SAFETY = Safety(proxies=ANY_PROXY)


def _matching(family: Family, names: tuple[str, ...]) -> list[Function]:
    patterns = [glob_matcher(pattern) for name in names or "*" for pattern in (name, f"{name}.*")]
    found = [known for known in all_functions(family) if any(m(known.name) for m in patterns)]
    if not found:
        raise NoAnswer(f"no function matches {brief(' '.join(names))}")
    return sorted(found, key=lambda known: known.name)


@function("reads", example="sys.doc firewall.block")
def doc(ctx: Context, *names: str) -> Data:
    """Describe functions, chosen by name, module or glob; with no name, all of them."""
    return {known.name: known.documentation() for known in _matching("local", names)}


@function("reads", example="sys.state_doc file.managed")
def state_doc(ctx: Context, *names: str) -> Data:
    """Describe state functions."""
    return {known.name: known.documentation() for known in _matching("state", names)}


@function("reads", example="sys.list_functions file")
def list_functions(ctx: Context, *names: str) -> list[str]:
    """List functions."""
    return [known.name for known in _matching("local", names)]


@function("reads", example="sys.list_state_functions file")
def list_state_functions(ctx: Context, *names: str) -> list[str]:
    """List state functions."""
    return [known.name for known in _matching("state", names)]


@function("reads", example="sys.list_modules")
def list_modules(ctx: Context) -> list[str]:
    """List the modules that have functions."""
    return sorted(module_names("modules"))
