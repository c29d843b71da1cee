"""Takes secrets out of a network device's commands and output, which go on to the event log."""

import re

MASK = "<hidden>"
#: All that follows one of these on its line is hidden, since each vendor puts the secret elsewhere.
_SECRET_KEYWORDS = re.compile(
    r"""(?ix)
    (?: (?<![\w/]) (?: [\w-]{0,80}(?:password|passwd|secret|passphrase|psk|token)
                     | (?:[\w-]{1,80}-)?key
                     | key-(?:string|octet-string|hash) | md5 | ascii-text | hexadecimal
                     | (?<!aaa\ )authentication(?:-text)? )
      | snmp[\w-]{0,80}\ (?:community|trap-group|user\ \S+|host\ \S+)
      | snmp\ mib\ community-map
      | ^[-+!\s]*(?:community|trap-group) | community-name | rmon\ event\ .{0,300}?trap
    ) (?=[ \t]+\S)"""
)
_SECRET_VALUES = re.compile(
    r"""(?sx) -----BEGIN\ [A-Z ]*PRIVATE\ KEY----- .*? (?:-----END\ [A-Z ]*KEY-----|\Z)
    | \$[0-9a-z]{1,6}\$[^\s";]+ | (?<=://)[^\s/@][^\s/@:]*:[^\s/]+(?=@)"""
)


def _redact_line(line: str) -> str:
    keyword = _SECRET_KEYWORDS.search(line)
    return f"{line[: keyword.end()]} {MASK}" if keyword else line


def redact(text: str) -> str:
    return "\n".join(map(_redact_line, _SECRET_VALUES.sub(MASK, text).split("\n")))
