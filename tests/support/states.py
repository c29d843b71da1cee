"""States applied as a user applies them, on a machine with a throwaway root."""

import json

from support.site import Node


class StateHost:
    """A host with no daemon, on which `sentinel call --local` is run."""

    def __init__(self, machine, folder):
        self.machine = machine.throwaway_root()
        self.node = Node(machine, folder, "minion", {"id": "web1"})
        #: The roots of salt:// and of pillar.
        self.states, self.pillar = folder / "states", folder / "pillar"

    def call(self, function, *words, status=0, **arguments):
        """Calls a function, and returns its value."""

        def spell(value):
            # Keywords of state.single are read as YAML; other functions take text as it is typed.
            as_typed = isinstance(value, str) and function != "state.single"
            return value if as_typed else json.dumps(value)

        named = (f"{key}={spell(value)}" for key, value in arguments.items())
        return self.node.json("call", "--local", function, *words, *named, status=status)["local"]

    def single(self, function, name, **arguments):
        """Applies one state, and returns its result, comment and changes."""
        returned = self.call("state.single", function, f"name={name}", status=None, **arguments)
        assert isinstance(returned, dict), returned
        (outcome,) = returned.values()
        return outcome

    def converges(self, function, name, observe=lambda: None, **arguments):
        """Applies a state three times, and returns the changes that it made.

        A dry run must predict the changes and touch nothing, the first run must make them, and a
        second must have nothing to do. `observe` returns whatever else a dry run must not change,
        beyond the system's folders.
        """
        before = (self.machine.written(), observe())
        predicted = self.single(function, name, test=True, **arguments)
        assert predicted["result"] is None, predicted
        assert (self.machine.written(), observe()) == before
        first = self.single(function, name, **arguments)
        assert (first["result"], bool(first["changes"])) == (True, True), first
        assert predicted["changes"].keys() <= first["changes"].keys(), (predicted, first)
        assert predicted["changes"], predicted
        again = self.single(function, name, **arguments)
        assert (again["result"], again["changes"]) == (True, {}), again
        return first["changes"]
