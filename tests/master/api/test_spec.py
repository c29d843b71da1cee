"""schemathesis against a real master."""

import pytest

from support.api import API, URL, new_token

#: The rest judge a choice of status, such as 400 for a function that does not exist.
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,negative_data_rejection"
)


@pytest.mark.slow
def test_no_server_error_and_no_departure_from_the_spec(site, backend, tmp_path):
    block = "{local.firewall.block: [tgt: web1, args: {address: 203.0.113.9}]}"
    site.rule(f"{{name: r, match: go, do: {{a: {block}, b: {{runner.ticket.open: [title: t]}}}}}}")
    site.start_master(api=API).minion(beacons={})
    site.fire("go")
    site.await_returns("firewall.block")
    options = {
        "--header": f"Authorization: Bearer {new_token(site)}",
        "--checks": CHECKS,
        "--phases": "coverage" if backend == "sqlite" else "fuzzing",
        "--max-examples": "5",
        "--seed": "1",
        "--generation-database": "none",
        # One never ends, one stages files, and two could end the test's own token or minion.
        "--exclude-operation-id-regex": "get_events_stream|post_drills|delete_tokens_id|post_keys",
    }
    words = [word for pair in options.items() for word in pair]
    site.machine.run(
        "env", "-C", tmp_path, "schemathesis", "run", f"{URL}/openapi.json", *words, timeout=230
    )
