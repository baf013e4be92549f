"""Reads the public symbols and signatures of `mlx` or of `mlx_spark`.

Run by an interpreter that has MLX, it prints MLX's as JSON. Names leave out the package.
"""

import ast
import importlib
import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CORE = "core config cuda distributed fast fft linalg metal random".split()
PYTHON_MODULES = "nn nn.init nn.losses nn.utils optimizers utils".split()

# A symbol's overloads, each a list of parameters as Python writes them; none if it takes no call.
Signatures = list[list[str]]


def resolve(package: str, name: str) -> Any:
    """The object that a dotted name stands for. It raises AttributeError if there is none."""
    module, *rest = name.split(".")
    found = importlib.import_module(f"{package}.{module}")
    for part in rest:
        found = getattr(found, part)
    return found


def declared(package: str) -> dict[str, Signatures]:
    """The symbols of the extension, from its stubs."""
    folder = Path(resolve(package, "core").__file__).parent / "core"
    symbols: dict[str, Signatures] = {}
    for module in CORE:
        stub = folder / ("__init__.pyi" if module == "core" else f"{module}.pyi")
        if stub.exists():
            prefix = "core" if module == "core" else f"core.{module}"
            for name, signature in _declarations(ast.parse(stub.read_text()).body, prefix):
                symbols.setdefault(name, []).extend([] if signature is None else [signature])
    return symbols


def _declarations(body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, list[str] | None]]:
    for node in body:
        match node:
            case ast.ClassDef(name=name):
                yield f"{prefix}.{name}", None
                yield from _declarations(node.body, f"{prefix}.{name}")
            case ast.FunctionDef(name=name):
                is_property = any("overload" not in ast.dump(mark) for mark in node.decorator_list)
                is_operator = name.startswith("__") and name not in ("__init__", "__call__")
                yield f"{prefix}.{name}", None if is_property or is_operator else _parse(node.args)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                yield f"{prefix}.{name}", None


def _parse(arguments: ast.arguments) -> list[str]:
    """The parameters of a stub, through a function that has the same ones."""
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    dtypes = {name: name for name in ("bfloat16", "float32", "int32")}
    return parameters(eval(f"lambda {ast.unparse(arguments)}: None", dtypes))


def parameters(function: Any) -> list[str]:
    """A function's parameters without annotations, with defaults written in one way."""

    def show(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(show, value))}]"
        if isinstance(value, float) and value.is_integer():
            return repr(int(value))
        name = getattr(value, "__name__", None) or repr(value)
        return "<function>" if name.startswith(("_", "<lambda>")) else name

    def entry(parameter: inspect.Parameter) -> str:
        mark = {"POSITIONAL_ONLY": "/", "KEYWORD_ONLY": "*,", "VAR_POSITIONAL": "*"}
        mark["VAR_KEYWORD"] = "**"
        default = "" if parameter.default is parameter.empty else f"={show(parameter.default)}"
        return f"{mark.get(parameter.kind.name, '')}{parameter.name}{default}"

    all_parameters = inspect.signature(function).parameters.values()
    return [entry(p) for p in all_parameters if p.name not in ("self", "_")]


def defined(package: str) -> dict[str, Signatures]:
    """The functions, classes and methods of the modules that are written in Python."""
    symbols: dict[str, Signatures] = {}
    for module in PYTHON_MODULES:
        for name, value in vars(resolve(package, module)).items():
            home = getattr(value, "__module__", None) or ""
            is_own = callable(value) and home.startswith(f"{package}.{module}")
            if name.startswith("_") or not is_own:
                continue
            symbols[f"{module}.{name}"] = [parameters(value)]
            for member in vars(value) if inspect.isclass(value) else ():
                if member == "__call__" or not member.startswith("_"):
                    method = getattr(value, member)
                    signatures = [parameters(method)] if callable(method) else []
                    symbols[f"{module}.{name}.{member}"] = signatures
    return symbols


def _exists(name: str) -> bool:
    """Stubs also declare aliases of types, private classes and a module's attribute hook."""
    try:
        resolve("mlx", name)
    except AttributeError:
        return False
    is_private = any(part.startswith("_") and not part.endswith("__") for part in name.split("."))
    return not is_private and not name.endswith(".__getattr__")


if __name__ == "__main__":
    found = {name: s for name, s in (declared("mlx") | defined("mlx")).items() if _exists(name)}
    print(json.dumps({"version": resolve("mlx", "core.__version__"), "symbols": found}))
