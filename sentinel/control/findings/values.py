"""The values that every report format is parsed into."""

from typing import Annotated, Literal

import msgspec

Severity = Literal["critical", "high", "medium", "low", "info"]
#: A severity's rank is its place here, so the worst sorts first.
SEVERITIES: tuple[Severity, ...] = ("critical", "high", "medium", "low", "info")

#: How much of a host a scan saw: all, only what shows without logging in, or an unknown part.
Depth = Literal["full", "remote", "partial"]
DEPTHS: tuple[Depth, ...] = ("full", "remote", "partial")

MAX_TEXT = 300
MAX_FINDINGS_OF_A_HOST = 200_000

Line = Annotated[str, msgspec.Meta(max_length=MAX_TEXT, pattern=r"\A[^\x00-\x1f]*\Z")]
Cve = Annotated[str, msgspec.Meta(pattern=r"\ACVE-[0-9]{4}-[0-9]{4,12}\Z")]


class Host(msgspec.Struct, frozen=True, array_like=True):
    address: Line = ""
    name: Line = ""
    #: An image or the like, whose name must not be taken for a machine's.
    artifact: Line = ""

    @property
    def label(self) -> str:
        return self.address or self.name or self.artifact


class Finding(msgspec.Struct, array_like=True):
    #: The scanner's own id for what it tested.
    check: Line
    title: Line
    severity: Severity
    cves: list[Cve] = []
    port: Line = ""
    package: Line = ""


class Scanned(msgspec.Struct, array_like=True):
    """One scanned host with its findings."""

    host: Host
    findings: list[Finding]
    #: When it was scanned, if the report says.
    time: float | None = None
    depth: Depth = "full"


class Page(msgspec.Struct):
    hosts: list[Scanned]
    #: Whether the next page has more about this one's last host.
    continues: bool = False
