"""The `file` states. Start with content.py, which has file.managed."""

from sentinel.plugin.safety import Safety

DEFAULT_SAFETY = Safety(proxies=("ssh", "image"))
