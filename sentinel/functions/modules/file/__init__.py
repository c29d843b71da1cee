"""The `file` functions: read.py and find.py look, and edit.py and manage.py change."""

from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))
