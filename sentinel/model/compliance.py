"""A minion's compliance report. The master checks a report against these same limits."""

from typing import Annotated, Literal

import msgspec

MAX_CONTROLS = 500
MAX_DETAIL = 500

Status = Literal["pass", "fail", "corrected", "error", "skipped"]
ControlId = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.-]{0,79}\Z")]
_Short = Annotated[str, msgspec.Meta(max_length=200)]
_Reference = Annotated[str, msgspec.Meta(max_length=40)]


class Control(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The `control` argument, which makes any state a control."""

    title: _Short
    #: Such as `CIS 5.4` or `CSF PR.AA-05`.
    covers: Annotated[list[_Reference], msgspec.Meta(max_length=10)] = []


class ControlResult(Control, kw_only=True, forbid_unknown_fields=False):
    """How one control came out on one minion."""

    control: ControlId
    status: Status
    detail: Annotated[str, msgspec.Meta(max_length=MAX_DETAIL)] = ""


class ComplianceReport(msgspec.Struct, kw_only=True):
    """The results of one run of a baseline."""

    baseline: _Short
    results: Annotated[list[ControlResult], msgspec.Meta(max_length=MAX_CONTROLS)]
    #: False if the baseline could not be run. The master then keeps the earlier results.
    complete: bool = True


class EnforcementLimits(msgspec.Struct):
    """What the master lets a minion enforce just now."""

    waived: list[str] = []
    #: The pause or silence that forbids all enforcement, if there is one.
    held: str | None = None


def report_tag(minion: str) -> str:
    return f"sentinel/minion/{minion}/compliance/report"
