"""Imports `mlx.NAME` as the very module object that `mlx_spark.NAME` is."""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

# The API level that programs may test for.
MLX_VERSION = "0.32.5"


def _ours(name: str) -> str:
    return "mlx_spark" + name.removeprefix("mlx")


class AliasFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds and loads every module under `mlx`."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.startswith("mlx.") and importlib.util.find_spec(_ours(fullname)):
            return ModuleSpec(fullname, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = _ours(module.__name__)
        importlib.import_module(name)
        _add_extras(name)
        # An import returns whatever `sys.modules` holds when the loader is done.
        for loaded in [key for key in sys.modules if f"{key}.".startswith(f"{name}.")]:
            sys.modules["mlx" + loaded.removeprefix("mlx_spark")] = sys.modules[loaded]


def _add_extras(name: str) -> None:
    """Adds the names that MLX programs import and `mlx_spark` itself leaves out."""
    module = sys.modules[name]
    if name == "mlx_spark.core":
        from . import distributed

        vars(module).update(__version__=MLX_VERSION, distributed=distributed)
        sys.modules["mlx.core.distributed"] = distributed
    elif name == "mlx_spark.nn":
        from . import sharding

        importlib.import_module("mlx.core")
        names = {key: getattr(sharding, key) for key in sharding.__all__}
        for part in (module, module.layers, module.utils):
            vars(part).update(names)
        module.layers.distributed = sys.modules["mlx.nn.layers.distributed"] = sharding
