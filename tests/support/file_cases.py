"""Tables of states, each with a folder of its own, applied together as one SLS file.

A case holds states by function name, and:

    have    what is in its folder first: text, or a mapping of text, link, folder, mode and owner
    want    the text that files must then hold, or null for none; by default, what Salt leaves
    ends    changed (the default), once (the same, but a dry run cannot tell how), unchanged,
            always (changed at each run), or words of the error
    unlike  why Salt ends otherwise

`~/` stands for the case's folder, and `name` defaults to `~/f`.
"""

import json
import os
import stat
from pathlib import Path

from sentinel.core.config.yamlfile import parse_salt_yaml
from sentinel.core.render.serialisers import without_places

from support.site import write

TOP = "/srv/cases"


class Cases:
    """One YAML table of cases."""

    def __init__(self, file):
        table = without_places(parse_salt_yaml(file.read_text(), str(file)))
        self.served, self.pillar = table.pop("served", {}), table.pop("pillar", {})
        self.each = {
            id: json.loads(json.dumps(case).replace("~/", f"{TOP}/{id}/"))
            for id, case in table.items()
        }

    def set_up(self, host):
        lay_out(host.states, self.served)
        write(host.pillar / "top.sls", "base: {'*': [data]}")
        write(host.pillar / "data.sls", json.dumps(self.pillar))
        states = {}
        for id, case in self.each.items():
            lay_out(host.machine.path(f"{TOP}/{id}"), case.get("have", {}))
            *earlier, last = (key for key in case if "." in key)
            for key in (*earlier, last):
                arguments = {"name": f"{TOP}/{id}/f", **case[key]}
                states[id if key == last else f"{id}-{key}"] = {
                    key.partition(" ")[0]: [{name: value} for name, value in arguments.items()]
                }
        text = json.dumps(states, indent=1, ensure_ascii=False)
        write(host.states / "cases.sls", f"{{% raw %}}\n{text}\n{{% endraw %}}")

    def trees(self, host):
        return {id: tree(host.machine.path(f"{TOP}/{id}")) for id in self.each}


def by_id(report):
    assert isinstance(report, dict), "\n".join(report)
    return {key.split("_|-")[1]: outcome for key, outcome in report.items()}


def lay_out(folder, entries):
    """Makes the files, links and folders that a case's `have` describes."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, given in entries.items():
        entry = given if isinstance(given, dict) else {"text": given}
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(entry["link"])
        elif "folder" in entry:
            path.mkdir()
        else:
            path.write_bytes(entry["text"].encode("latin-1"))
        if "owner" in entry:
            os.lchown(path, entry["owner"], entry["owner"])
        if "mode" in entry:
            path.chmod(int(str(entry["mode"]), 8))


def tree(folder):
    """Each path's content (for a link, its target), mode and owner."""
    found = {}
    for above, folders, files in os.walk(folder):
        for path in (Path(above, name) for name in folders + files):
            about = path.lstat()
            if path.is_symlink():
                content = f"-> {os.readlink(path)}"
            else:
                content = "folder" if path.is_dir() else path.read_bytes().decode("latin-1")
            mode = stat.filemode(about.st_mode)
            found[str(path.relative_to(folder))] = (content, mode, about.st_uid, about.st_gid)
    return found
