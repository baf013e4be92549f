"""Running unchanged MLX programs."""

import pytest

AS_MLX = ("-m", "mlx_spark.as_mlx")

PROGRAM = """
import subprocess, sys
import mlx.core as mx
import mlx.core.fast, mlx.optimizers
from mlx.nn.layers.base import Module
from mlx.nn.layers.distributed import shard_linear
from mlx.utils import tree_map
import mlx_spark.nn

assert Module is mlx_spark.nn.Module is mlx.nn.Module and __name__ == "__main__"
group = mx.distributed.init()
assert (group.rank(), group.size(), mx.distributed.all_sum(mx.array(3))) == (0, 1, 3)
try:
    shard_linear(mlx.nn.Linear(2, 2), "all-to-sharded")
except NotImplementedError:
    print(sys.argv[1:], flush=True)
subprocess.run([sys.executable, "-c", "import mlx.core; print(mlx.core.__name__)"])
sys.exit(7)
"""


@pytest.mark.parametrize("target", [("program.py",), ("-m", "program")])
def test_a_program_and_its_children_get_mlx_spark(python, tmp_path, target):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = python(*AS_MLX, *target, "-m", "two words")
    assert (done.stdout, done.stderr) == ("['-m', 'two words']\nmlx_spark.core\n", "")
    assert done.returncode == 7


def test_it_wins_over_an_installed_mlx(python, tmp_path, monkeypatch):
    (tmp_path / "site" / "mlx").mkdir(parents=True)
    (tmp_path / "site" / "mlx" / "__init__.py").write_text("raise SystemExit('the other mlx')")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert python(*AS_MLX, "-c", "import mlx.core as mx; print(mx.array(1).item())").stdout == "1\n"


def test_a_missing_module_and_missing_arguments_are_reported(python):
    assert "No module named 'mlx.absent'" in python(*AS_MLX, "-c", "import mlx.absent").stderr
    done = python(*AS_MLX)
    assert done.returncode == 2 and done.stderr.startswith("usage:")


def test_the_distributed_names_exist_nowhere_else(python):
    code = "import mlx_spark.core as mx; print(hasattr(mx, 'distributed'))"
    assert python(code=code).stdout == "False\n"
