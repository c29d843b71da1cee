"""`completion`: commands come from the table, and their flags from `--help` when asked for."""

import shlex

from sentinel.cli.command import Command
from sentinel.cli.main import COMMANDS

_FLAGS = "--help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+'"
_COMMON = "--config-dir --out --log-level"
_BASH = """\
_sentinel() {
    local said= choices= skip= word
    for word in "${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}"; do
        case $skip$word in
            ?=) ;;
            -c | --config-dir | --out | --output | -l | --log-level) skip=+ ;;
            +*) skip= ;;
            -*) ;;
            *) said="$said$word " ;;
        esac
    done
    case $skip$said in
        +*) ;;
%(cases)s
    esac
    COMPREPLY=($(compgen -W "$choices" -- "${COMP_WORDS[COMP_CWORD]}"))
}
_sentinel_flags() {
    case ${COMP_WORDS[COMP_CWORD]} in
        -*) echo %(common)s; sentinel "$@" %(flags)s ;;
    esac
}
complete -o default -F _sentinel sentinel
"""


def _choices() -> dict[str, dict[str, str]]:
    """Map each command group to the words that may follow it, with their summaries."""
    tree: dict[str, dict[str, str]] = {"": {}}
    for name, (_, _, summary) in COMMANDS.items():
        first, _, second = name.partition(" ")
        tree[""].setdefault(first, "" if second else summary)
        if second:
            tree.setdefault(first, {})[second] = summary
    return tree


def _bash() -> str:
    cases = [
        f"'{group + ' ' if group else ''}') choices='{' '.join(words)}' ;;"
        for group, words in _choices().items()
    ]
    cases += [
        f"'{name} '*) choices=$(_sentinel_flags {name}) ;;" for name in sorted(COMMANDS)[::-1]
    ]
    body = "\n".join(f"        {case}" for case in cases)
    return _BASH % {"cases": body, "common": _COMMON, "flags": _FLAGS}


def _zsh() -> str:
    return f"autoload -U +X bashcompinit && bashcompinit\n{_bash()}"


def _fish() -> str:
    lines = []
    for group, words in _choices().items():
        when = "__fish_use_subcommand"
        if group:
            when = f'test (commandline -opc)[-1] = "{group}"'
        lines += [
            f"complete -c sentinel -f -n '{when}' -a {word} -d {shlex.quote(summary)}"
            for word, summary in words.items()
        ]
    for name in COMMANDS:
        seen = [f"__fish_seen_subcommand_from {word}" for word in name.split()]
        when = "; and ".join([*seen, "string match -q -- '-*' (commandline -ct)"])
        lines.append(f'complete -c sentinel -n "{when}" -a "{_COMMON} (sentinel {name} {_FLAGS})"')
    return "".join(f"{line}\n" for line in lines)


def completion(command: Command) -> int:
    scripts = {"bash": _bash, "zsh": _zsh, "fish": _fish}
    command.option("shell", choices=scripts, help="the shell")
    print(scripts[command.parse().shell](), end="")
    return 0
