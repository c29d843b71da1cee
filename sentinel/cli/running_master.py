"""Finds the master for the commands that must work while a settings file has a typo."""

import re
from functools import cache
from pathlib import Path

from sentinel.cli.output import tell
from sentinel.core.config.loader import load_master, paths_of, settings_files
from sentinel.core.config.settings import MasterConfig, MasterSettings
from sentinel.core.files import is_locked
from sentinel.model.errors import Invalid

_ROOT_DIR = re.compile(r"""^root_dir:\s*["']?([^"'#\n]*[^"'#\s])""", re.MULTILINE | re.IGNORECASE)


def find_master(folder: Path) -> MasterConfig:
    """A running master keeps the settings that it has, so only its socket must be found."""
    try:
        return load_master(folder)
    except Invalid as error:
        texts = (
            path.read_text("utf-8-sig", "replace") for path in settings_files(folder, "master")
        )
        *_, root_dir = "", *_ROOT_DIR.findall("\n".join(texts))
        if not is_locked((paths := paths_of(folder, "master", root_dir)).state):
            raise
        _warn_once(f"warning: the master runs on its earlier settings: {error}")
        return MasterConfig(MasterSettings(), paths, [])


_warn_once = cache(tell)
