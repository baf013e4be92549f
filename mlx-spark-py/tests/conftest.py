import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    """Runs a fresh interpreter in an empty folder, on arguments or on `code`."""

    def run(*arguments, code=None):
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        arguments = arguments if code is None else ("-c", textwrap.dedent(code))
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run
