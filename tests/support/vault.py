"""A real Vault in its development mode, on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import requests

from support.programs import require
from support.waiting import until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class VaultServer:
    """`secret/` is a KV 2 mount. Give a machine if the test runs inside one."""

    token = "root-token-of-the-test"

    def __init__(self, folder, machine=None):
        program = Path(os.environ.get("VAULT_PREFIX", Path(sys.prefix, "vault")), "bin/vault")
        require(program)
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        self.settings = {"url": self.url, "token": self.token}
        argv = (program, "server", "-dev", "-dev-no-store-token", f"-dev-listen-address={address}")
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "VAULT_DEV_ROOT_TOKEN_ID": self.token,
        }
        with (log := folder / "vault.log").open("w") as output:
            options = {"env": env, "stdout": output, "stderr": output}
            self.process = (
                machine.start(*argv, **options) if machine else subprocess.Popen(argv, **options)
            )

        def is_up():
            assert self.process.poll() is None, log.read_text()
            with suppress(requests.RequestException):
                return self.call("GET", "secret/config")

        until(is_up, timeout=60)

    def call(self, method, path, body=None):
        headers = {"X-Vault-Token": self.token}
        url = f"{self.url}/v1/{path}"
        reply = requests.request(method, url, json=body, headers=headers, timeout=30)
        reply.raise_for_status()
        return reply.json() if reply.content else {}

    def put(self, path, **fields):
        self.call("POST", f"secret/data/{path}", {"data": fields})

    def get(self, path):
        return self.call("GET", f"secret/data/{path}")["data"]["data"]

    def approle(self, name, policy, **options):
        """The settings of a client that logs in with a new role."""
        if "approle/" not in self.call("GET", "sys/auth")["data"]:
            self.call("POST", "sys/auth/approle", {"type": "approle"})
        self.call("PUT", f"sys/policies/acl/{name}", {"policy": policy})
        self.call("POST", role := f"auth/approle/role/{name}", {"policies": [name], **options})
        return {
            "url": self.url,
            "role_id": self.call("GET", f"{role}/role-id")["data"]["role_id"],
            "secret_id": self.call("POST", f"{role}/secret-id", {})["data"]["secret_id"],
        }

    def close(self):
        self.process.kill()
        self.process.wait()
