"""Commands that print a secret. No crash or restore may let it into the log."""

import itertools
import json
from contextlib import closing, suppress

from sentinel.model.errors import SentinelError

from faults.history import Broken
from support.secret_manager import SecretManager

_SECRET = "kept-out-of-every-store"


class Secrets:
    def __init__(self, world):
        self._world, self._numbers = world, itertools.count()
        with world.site.machine.inside():
            google = world.stack.enter_context(closing(SecretManager()))
        google.secrets["app"] = [_SECRET.encode()]
        world.site.master.configure(secrets={"gcp": {**google.settings, "allow": {"*": "app"}}})
        world.site.rule(
            """
            name: secret
            match: needs-secret
            do:
              print: {local.secret.run: [tgt: web*, args: {cmd: echo $A, env: {A: 'gcp:app'}}]}
            """,
            "secrets.yaml",
        )

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() < 0.02:
            with suppress(SentinelError):
                self._world.site.fire("needs-secret", {"n": next(self._numbers)})

    def check(self, history):
        for event in history.events:
            data = event["data"]
            if _SECRET in json.dumps(data):
                yield Broken("secrets are masked", f"{event['tag']} holds the secret")
            is_done = data.get("fun") == "secret.run" and data.get("retcode") == 0
            if is_done and data["return"]["stdout"] != "[redacted]":
                yield Broken("secrets are masked", f"{event['tag']} ran without the secret")
