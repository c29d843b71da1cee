"""A parsed report. It is kept in a temporary SQLite file, so its size costs no memory."""

import sqlite3
from collections.abc import Iterator
from itertools import count, groupby

from sentinel.control.findings.values import (
    DEPTHS,
    MAX_FINDINGS_OF_A_HOST,
    SEVERITIES,
    Depth,
    Finding,
    Host,
    Page,
    Scanned,
)
from sentinel.model.errors import Invalid, brief

MAX_HOSTS = 250_000
_PAGE_BYTES = 200_000
_ROW_OVERHEAD = 60
#: The checks by which each scanner says that it could not look inside a host.
_LOGIN_FAILED = {
    "tenable": (
        "21745",  # The login failed, so local checks did not run.
        "24786",  # A Windows scan had no administrator's rights.
        "117886",  # Local checks were not available.
    ),
    "qualys": (
        "105015",  # The Windows login failed.
        "105053",  # The Unix login failed.
        "105297",  # No Unix login was tried.
        "115263",  # The Unix login timed out.
    ),
    "openvas": (
        "1.3.6.1.4.1.25623.1.0.105936",  # The SSH login failed.
        "1.3.6.1.4.1.25623.1.0.106091",  # The SMB login failed.
    ),
}

_TABLES = """
CREATE TABLE seen (host, test, port, package, rank, title, cves);
CREATE INDEX seen_by_host ON seen (host);
CREATE TABLE glossary (test PRIMARY KEY, rank, title, cves);
"""
_SELECT_HOST_FINDINGS = """
SELECT seen.test, port, package, COALESCE(seen.rank, glossary.rank),
    COALESCE(glossary.title, seen.title), seen.cves || ' ' || COALESCE(glossary.cves, '')
FROM seen LEFT JOIN glossary USING (test) WHERE host = ? ORDER BY 1, 2, 3, 4, 5
"""


class Report:
    """Parsers `add` findings to it, and an import reads its `pages`."""

    def __init__(self) -> None:
        self.scanner = ""
        #: The report's latest date. It is used for the hosts that have no date of their own.
        self.time: float | None = None
        #: Why the report may lack findings for any of its hosts; empty if it is complete.
        self.incomplete = ""
        #: How many results the report has, including those that are not findings.
        self.results = 0
        self._times: dict[Host, float] = {}
        self._depths: dict[Host, Depth] = {}
        #: By a host's label, whether any of the logins that were tried there worked.
        self._logins: dict[str, bool] = {}
        self._hosts: dict[Host, int] = {}
        self._numbers = count()
        # With no name, SQLite makes a private file and removes it on closing.
        self._db = sqlite3.connect("")
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def cover(self, host: Host) -> int:
        """Note that a host was scanned, even if nothing was found on it."""
        if host not in self._hosts:
            if len(self._hosts) >= MAX_HOSTS:
                raise Invalid(f"has more than {MAX_HOSTS:,} hosts", hint="export it in parts")
            self._hosts[host] = next(self._numbers)
        return self._hosts[host]

    def note_time(self, when: float | None, host: Host | None = None) -> None:
        if when is not None:
            self.time = max(when, self.time or when)
            if host:
                self._times[host] = max(when, self._times.get(host, when))

    def limit_depth(self, host: Host, depth: Depth) -> None:
        self._depths[host] = max(depth, self._depths.get(host, "full"), key=DEPTHS.index)

    def note_login(self, host: Host, *, worked: bool) -> None:
        """Note whether the scanner's login worked. This applies to the address under any name."""
        self._logins[host.label] = worked or self._logins.get(host.label, False)

    def _empty_scan(self, host: Host) -> Scanned:
        if self._logins.get(host.label) is False:
            self.limit_depth(host, "remote")
        depth = "partial" if self.incomplete else self._depths.get(host, "full")
        return Scanned(host, [], self._times.get(host, self.time), depth)

    def rename(self, old: Host, new: Host) -> None:
        sql = "UPDATE seen SET host = ? WHERE host = ?"
        self._db.execute(sql, (self.cover(new), self._hosts.pop(old, None)))

    def add(self, host: Host, finding: Finding, *, is_rated: bool = True) -> None:
        """Add a finding. One that is not rated takes its severity from the glossary."""
        if finding.check in _LOGIN_FAILED.get(self.scanner, ()):
            self.limit_depth(host, "remote")
        rank = SEVERITIES.index(finding.severity) if is_rated else None
        what = (finding.check, finding.port, finding.package, rank, finding.title)
        sql = "INSERT INTO seen VALUES (?,?,?,?,?,?,?)"
        self._db.execute(sql, (self.cover(host), *what, " ".join(finding.cves)))

    def define(self, finding: Finding) -> None:
        """Describe a check, for a format that does so once and after its hosts."""
        what = (finding.check, SEVERITIES.index(finding.severity), finding.title)
        sql = "INSERT OR REPLACE INTO glossary VALUES (?,?,?,?)"
        self._db.execute(sql, (*what, " ".join(finding.cves)))

    def verify(self) -> None:
        unrated = "SELECT test FROM seen WHERE rank IS NULL EXCEPT SELECT test FROM glossary"
        for (check,) in self._db.execute(unrated):
            hint = "export it with the vulnerabilities' details"
            raise Invalid(f"its glossary does not describe {brief(check)}", hint=hint)
        crowded = (
            "SELECT 1 FROM (SELECT DISTINCT host, test, port, package FROM seen) "
            "GROUP BY host HAVING COUNT(*) > ?"
        )
        if self._db.execute(crowded, (MAX_FINDINGS_OF_A_HOST,)).fetchone():
            raise Invalid(f"has more than {MAX_FINDINGS_OF_A_HOST:,} findings for one host")

    def hosts(self) -> list[Host]:
        return sorted(self._hosts, key=lambda host: (host.label, host.name, host.artifact))

    def findings(self, host: Host) -> Iterator[Finding]:
        """Some exports repeat a finding for each of its CVEs; those rows become one."""
        rows = self._db.execute(_SELECT_HOST_FINDINGS, (self._hosts[host],))
        for (check, port, package), group in groupby(rows, lambda row: row[:3]):
            worst, cves = None, set()
            for row in group:
                worst = worst or row
                cves.update(row[5].split())
            assert worst
            rank, title = worst[3:5]
            yield Finding(check, title or check, SEVERITIES[rank], sorted(cves), port, package)

    def pages(self) -> Iterator[Page]:
        """All that concerns one address is on one page, or on pages that continue each other."""
        hosts: list[Scanned] = []
        size = 0
        for _, group in groupby(self.hosts(), lambda host: host.label):
            for host in group:
                hosts.append(self._empty_scan(host))
                size += _ROW_OVERHEAD
                for finding in self.findings(host):
                    if size > 2 * _PAGE_BYTES:
                        yield Page(hosts, continues=True)
                        hosts, size = [self._empty_scan(host)], 0
                    hosts[-1].findings.append(finding)
                    size += _ROW_OVERHEAD + len(finding.title) + 16 * len(finding.cves)
            if size > _PAGE_BYTES:
                yield Page(hosts)
                hosts, size = [], 0
        if hosts:
            yield Page(hosts)
