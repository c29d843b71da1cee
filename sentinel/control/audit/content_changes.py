"""Audits changes to rules and playbooks, by comparing them with the last audited versions."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from sentinel.control.audit import entries
from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.yamlfile import files_in
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store
from sentinel.model.values import Data, normalise, to_json

Kind = Literal["rule", "playbook"]


def _last_audited(db: Reader, kind: Kind) -> dict[str, Data]:
    rows = db.query("SELECT name, body FROM audit_content WHERE kind = ?", kind)
    return {name: msgspec.json.decode(body) for name, body in rows}


def record_changes(store: Store, kind: Kind, current: Mapping[str, Data]) -> None:
    """`current` maps each name to its `version` and whatever else decides what it does."""
    if _last_audited(store, kind) == current:
        return
    with store.transaction() as tx:
        audited = _last_audited(tx, kind)
        for name in sorted(audited.keys() | current.keys()):
            before, after = audited.get(name), current.get(name)
            if before == after:
                continue
            tx.execute("DELETE FROM audit_content WHERE kind = ? AND name = ?", kind, name)
            if after:
                tx.execute("INSERT INTO audit_content VALUES (?, ?, ?)", kind, name, to_json(after))
            entries.record(
                tx,
                f"{kind}.{'changed' if before and after else 'added' if after else 'removed'}",
                {"name": name, "before": before, "after": after},
                rule=name if kind == "rule" else None,
                version=(after or audited[name])["version"],
            )


class PlaybookWatch:
    """Audits changes in the playbooks' folder. Otherwise a playbook is read only when it runs."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._changes = ChangeDetector()
        self._is_behind = True
        self.pause = self._changes.poll_interval

    def step(self) -> None:
        if self._is_behind or self._changes.has_stable_change():
            self._is_behind = True
            record_changes(self._store, "playbook", self._read_versions())
            self._is_behind = False

    def _read_versions(self) -> dict[str, Data]:
        self._changes.forget()
        versions: dict[str, Data] = {}
        folder = self._changes.watch(self._folder)
        for path in self._changes.watch_all(files_in(folder, ".yaml", ".yml")):
            try:
                version = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
            except OSError:
                version = "unreadable"
            versions[normalise(path.stem)] = {"version": version}
        return versions
