"""Questions put to Salt's own Python code, many in one process."""

import json
import subprocess

from support.salt_programs import salt_program


def ask_salt(script, question):
    """Runs `script` in Salt's Python. It finds the question in `asked`, and leaves its reply in
    `answer`."""
    program = f"import json, sys\nasked = json.load(sys.stdin)\n{script}\nprint(json.dumps(answer))"
    done = subprocess.run(
        [salt_program("python"), "-I", "-c", program],
        input=json.dumps(question),
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)
