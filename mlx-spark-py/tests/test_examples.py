from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_learns(python, example):
    done = python(str(example))
    assert done.returncode == 0, done.stderr
    measure, value = done.stdout.rsplit(maxsplit=1)
    assert float(value) >= 0.9 if measure == "accuracy" else float(value) < 0.01
