"""Runs the examples of the README and of the pages on Python."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / page for page in ("README.md", "docs/python.md", "docs/coming-from-mlx.md")]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs(python, code):
    done = python(code=code)
    assert done.returncode == 0, done.stderr
