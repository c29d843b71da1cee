"""Steps that were rendered before the run began, as those of a Salt orchestration are."""

from typing import Any

import msgspec

from sentinel.model.events import Event
from sentinel.model.jobs import Client, Request
from sentinel.model.provenance import EventText, Piece, map_text
from sentinel.model.values import Data, traverse
from sentinel.orchestrate.definition.plan import Awaited, Call, Plan, Policy, Step

_PIECES = "\ue000pieces"


def with_marks_kept(value: Any) -> Any:
    """A form of the value that can be stored, and still marks which text came from an event."""

    def spell_out(text: str) -> Any:
        return {_PIECES: list(map(list, text.pieces))} if isinstance(text, EventText) else text

    if isinstance(value, dict):
        return {str.__str__(str(key)): with_marks_kept(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_marks_kept, value))
    return map_text(value, spell_out)


def _restore_marks(value: Any) -> Any:
    if isinstance(value, dict):
        if _PIECES in value:
            return EventText.of(Piece(*piece) for piece in value[_PIECES])
        return {key: _restore_marks(item) for key, item in value.items()}
    return list(map(_restore_marks, value)) if isinstance(value, list) else value


class RenderedCall(msgspec.Struct, tag="call"):
    client: Client
    function: str
    #: Arguments, keywords and target, from `with_marks_kept`.
    values: list[Any]
    target_type: str = "glob"

    def work(self) -> Call:
        args, kwargs, target = _restore_marks(self.values)
        request = Request(self.client, self.function, args, kwargs, target, self.target_type)
        return Call(f"{self.client}.{self.function}", lambda _: request)


class RenderedWait(msgspec.Struct, tag="wait"):
    pattern: str
    #: It waits for one event for each of `ids`. This field of the event's data holds the id.
    field: str
    ids: list[str]

    def work(self) -> Awaited:
        def counts_as(variables: Data, event: Event) -> str:
            return str(traverse(event.data, self.field))

        return Awaited(lambda _: self.pattern, counts_as, tuple(self.ids))


class RenderedStep(msgspec.Struct, kw_only=True):
    name: str
    #: Its key in Salt's report.
    key: str
    sls: str
    what: RenderedCall | RenderedWait
    needs: list[str]
    policy: Policy
    requires: list[list[str]] = []
    #: Salt's requisites: it runs only if one of `onfail` failed, all of `onfail_all` failed, and
    #: one of `onchanges` changed something.
    onfail: list[str] = []
    onfail_all: list[str] = []
    onchanges: list[str] = []

    def _requisites_hold(self, variables: Data) -> bool:
        steps = variables["steps"]
        return (
            (not self.onfail or any(steps[name]["state"] == "failed" for name in self.onfail))
            and all(steps[name]["state"] == "failed" for name in self.onfail_all)
            and (not self.onchanges or any(steps[name]["changed"] for name in self.onchanges))
        )

    def step(self) -> Step:
        return Step(
            self.name,
            self.what.work(),
            tuple(self.needs),
            self.policy,
            self._requisites_hold,
            requires=tuple(map(tuple, self.requires)),
        )


def plan_of(steps: list[RenderedStep]) -> Plan:
    return {each.name: each.step() for each in steps}
