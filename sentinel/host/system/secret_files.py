"""Which files may be quoted in a diff. Diffs are stored, forwarded and shown to every viewer."""

import fnmatch
import os
import re
import stat
from collections.abc import Callable, Iterable

from sentinel.model.values import os_path

_SECRET = ("shadow*", "gshadow*", "*.key", "*_key", "*.pem", "*.keytab", "*.env", "*htpasswd*")
#: Only root may read these, yet they hold no secret, and their diffs matter most.
_NOT_SECRET = ("/etc/sudoers", "/etc/sudoers.d", "/etc/ssh/sshd_config*", "authorized_keys")


def matcher(globs: Iterable[str]) -> re.Pattern[str]:
    """Compile globs. One with no slash matches a name, and a folder's match covers its contents."""
    whole = [os_path(glob if "/" in glob else f"*/{glob}") for glob in globs]
    forms = (fnmatch.translate(form) for glob in whole for form in (glob, f"{glob}/*"))
    return re.compile("|".join(forms) or "(?!)")


_has_secret_name, _is_usually_open = matcher(_SECRET).match, matcher(_NOT_SECRET).match


def is_secret(path: str, modes: Iterable[int], mode_of: Callable[[str], int | None]) -> bool:
    """Whether a file's name, the `modes` of its versions or a closed folder make it secret.

    `mode_of` gives the mode of a folder, or None if there is no such folder.
    """
    if _has_secret_name(path):
        return True
    if _is_usually_open(path):
        return False
    if not all(mode & stat.S_IROTH for mode in modes):
        return True
    while path != (path := os.path.dirname(path)):
        if (mode := mode_of(path)) is not None and not mode & stat.S_IXOTH:
            return True
    return False
