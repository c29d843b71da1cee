"""A client for the master's API."""

import requests

URL = "http://127.0.0.1:8506"
API = {"listen": "127.0.0.1:8506", "rate": 10_000}


def new_token(site, role="admin", name=None, **options):
    return site.ask("token.create", name=name or role, role=role, **options)[0]["token"]


class Caller:
    """Sends requests with one token, and checks each reply's status."""

    def __init__(self, token):
        self.token = token

    def send(self, method, path, status=None, headers=(), **options):
        headers = {"Authorization": f"Bearer {self.token}" if self.token else None, **dict(headers)}
        reply = requests.request(
            method, f"{URL}/api/v1/{path}", headers=headers, timeout=60, **options
        )
        assert status in (None, reply.status_code), f"{method} {path}: {reply.text}"
        return reply

    def get(self, path, status=200, **query):
        return self.send("GET", path, status, params=query).json()

    def post(self, path, status=200, **body):
        return self.send("POST", path, status, json=body).json()
