"""The base class of every layer and model."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import mlx_spark.core as mx
from mlx_spark.utils import tree_flatten, tree_unflatten

_Filter = Callable[["Module", str, Any], bool]
_STORED_IN_DICT = (mx.array, dict, list, tuple)


def _is_floating(dtype: mx.Dtype) -> bool:
    return mx.issubdtype(dtype, mx.floating)


class Module(dict[str, Any]):
    """A layer or a model: a dictionary of arrays and other modules, reached as attributes.

    Every array attribute whose name does not start with ``_`` is a parameter, also inside lists,
    dictionaries and child modules. Subclasses call ``super().__init__()`` and define
    ``__call__``. To tie weights, use one module in both places.
    """

    __call__: Callable[..., Any]

    def __init__(self) -> None:
        self._no_grad: set[str] = set()
        self._training = True

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            pass
        # Repeating the lookup raises the true error, which may come from inside a property.
        return super().__getattribute__(key)

    def __setattr__(self, key: str, value: Any) -> None:
        is_property = isinstance(getattr(type(self), key, None), property)
        if isinstance(value, _STORED_IN_DICT) and not is_property:
            self.__dict__.pop(key, None)
            self[key] = value
        else:
            self.pop(key, None)
            super().__setattr__(key, value)

    def __delattr__(self, key: str) -> None:
        if key in self:
            del self[key]
        else:
            super().__delattr__(key)

    def _extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        children = "".join(f"\n({path}): {child!r}" for path, child in self._named_children())
        body = f"{textwrap.indent(children, '  ')}\n" if children else ""
        return f"{type(self).__name__}({self._extra_repr()}{body})"

    @property
    def training(self) -> bool:
        """Whether the module is in training mode."""
        return self._training

    @property
    def state(self) -> Self:
        """The module's own dictionary, not a copy: what ``mx.eval`` and ``mx.compile`` take."""
        return self

    def load_weights(
        self,
        file_or_weights: str | os.PathLike[str] | Iterable[tuple[str, mx.array]],
        strict: bool = True,
    ) -> Self:
        """Set the parameters from an npz or safetensors file, or from ``(path, array)`` pairs.

        With ``strict``, the paths and shapes must be exactly the module's, and nothing changes
        if they are not. Without it, paths that the module lacks are skipped.
        """
        weights: dict[str, mx.array]
        if isinstance(file_or_weights, str | os.PathLike):
            weights = mx.load(file_or_weights)
        else:
            weights = dict(file_or_weights)
        if strict:
            _check_weights(weights, dict(tree_flatten(self.parameters())))
        return self.update(tree_unflatten(weights), strict=False)

    def save_weights(self, file: str | os.PathLike[str]) -> None:
        """Write the parameters to a file whose name ends in ``.npz`` or ``.safetensors``."""
        weights = dict(tree_flatten(self.parameters()))
        name = os.fspath(file)
        if name.endswith(".npz"):
            mx.savez(name, **weights)
        elif name.endswith(".safetensors"):
            mx.save_safetensors(name, weights)
        else:
            raise ValueError(f"[save_weights] {name} must end in .npz or .safetensors")

    @staticmethod
    def is_module(value: Any) -> bool:
        """Whether ``value`` is a module."""
        return isinstance(value, Module)

    @staticmethod
    def valid_child_filter(module: Module, key: str, value: Any) -> bool:
        """The filter that keeps whatever may hold a module."""
        return isinstance(value, (dict, list))

    @staticmethod
    def valid_parameter_filter(module: Module, key: str, value: Any) -> bool:
        """The filter that keeps parameters and whatever may hold one."""
        return isinstance(value, (mx.array, dict, list)) and not key.startswith("_")

    @staticmethod
    def trainable_parameter_filter(module: Module, key: str, value: Any) -> bool:
        """As :meth:`valid_parameter_filter`, less the frozen parameters."""
        return Module.valid_parameter_filter(module, key, value) and key not in module._no_grad

    def filter_and_map(
        self,
        filter_fn: _Filter,
        map_fn: Callable[[Any], Any] | None = None,
        is_leaf_fn: _Filter | None = None,
    ) -> dict[str, Any]:
        """Return the module's contents as plain dictionaries and lists, filtered and mapped.

        Args:
            filter_fn: Given the nearest module, the path within it and a value, says whether to
                keep the value. One dropped from a nested container leaves ``{}`` in its place.
            map_fn: Applied to each leaf that is kept.
            is_leaf_fn: Takes the arguments of ``filter_fn`` and says where to stop descending.
        """
        return _Selection(filter_fn, map_fn, is_leaf_fn).of_module(self)

    def parameters(self) -> dict[str, Any]:
        """Every parameter, as a tree."""
        return self.filter_and_map(self.valid_parameter_filter)

    def trainable_parameters(self) -> dict[str, Any]:
        """The parameters that are not frozen, as a tree."""
        return self.filter_and_map(self.trainable_parameter_filter)

    def children(self) -> dict[str, Any]:
        """The modules directly below this one, as a tree."""
        return self.filter_and_map(
            self.valid_child_filter, is_leaf_fn=lambda _, __, value: isinstance(value, Module)
        )

    def leaf_modules(self) -> dict[str, Any]:
        """The modules below this one that have no children, as a tree."""

        def is_childless(_: Module, __: str, value: Any) -> bool:
            return isinstance(value, Module) and not value._named_children()

        return self.filter_and_map(self.valid_child_filter, is_leaf_fn=is_childless)

    def _named_children(self) -> list[tuple[str, Module]]:
        children: list[tuple[str, Module]] = tree_flatten(self.children(), is_leaf=self.is_module)
        return children

    def update(self, parameters: Any, strict: bool = True) -> Self:  # type: ignore[override]
        """Replace the parameters named by a tree, which may cover only some of them.

        With ``strict``, a path that the module lacks or a leaf that is no array is an error.
        """
        _assign(self, parameters, mx.array, strict, "")
        return self

    def update_modules(self, modules: Any, strict: bool = True) -> Self:
        """Replace the modules named by a tree, as :meth:`update` does parameters."""
        _assign(self, modules, Module, strict, "")
        return self

    def apply(
        self, map_fn: Callable[[mx.array], mx.array], filter_fn: _Filter | None = None
    ) -> Self:
        """Replace each parameter, or each array that ``filter_fn`` keeps, with ``map_fn`` of it."""
        return self.update(self.filter_and_map(filter_fn or self.valid_parameter_filter, map_fn))

    def apply_to_modules(self, apply_fn: Callable[[str, Module], Any]) -> Self:
        """Call ``apply_fn(path, module)`` for this module and every one below it."""
        pending: list[tuple[str, Module]] = [("", self)]
        while pending:
            path, module = pending.pop()
            apply_fn(path, module)
            prefix = f"{path}." if path else ""
            pending += [(prefix + name, child) for name, child in module._named_children()]
        return self

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module and every one below it, each with its dotted path."""
        found: list[tuple[str, Module]] = []
        self.apply_to_modules(lambda path, module: found.append((path, module)))
        return found

    def modules(self) -> list[Module]:
        """This module and every one below it."""
        return [module for _, module in self.named_modules()]

    def _own_parameter_keys(self) -> list[str]:
        def is_own(module: Module, key: str, value: Any) -> bool:
            return not isinstance(value, Module) and self.valid_parameter_filter(module, key, value)

        return [key for key, _ in tree_flatten(self.filter_and_map(is_own))]

    def _fixed_keys(self) -> Iterable[str]:
        """The parameters that no gradient should change, which :meth:`unfreeze` leaves frozen."""
        return ()

    def _select(
        self, recurse: bool, keys: str | list[str] | None, strict: bool
    ) -> Iterator[tuple[Module, list[str] | None]]:
        modules = self.modules() if recurse else [self]
        names = [keys] if isinstance(keys, str) else keys
        for name in names if names and strict else ():
            if not any(name in m or name in m._own_parameter_keys() for m in modules):
                raise KeyError(f"{type(self).__name__} has no member {name!r}")
        return ((module, names) for module in modules)

    def freeze(
        self, *, recurse: bool = True, keys: str | list[str] | None = None, strict: bool = False
    ) -> Self:
        """Leave parameters out of :meth:`trainable_parameters`. Gradients still pass through them.

        Args:
            recurse: Also freeze in the modules below this one.
            keys: Freeze only members of these names, such as ``"bias"``.
            strict: Raise ``KeyError`` for a key that none of the modules has.
        """
        for module, names in self._select(recurse, keys, strict):
            module._no_grad.update(module._own_parameter_keys() if names is None else names)
        return self

    def unfreeze(
        self, *, recurse: bool = True, keys: str | list[str] | None = None, strict: bool = False
    ) -> Self:
        """Undo :meth:`freeze`. Running statistics and packed weights stay frozen."""
        for module, names in self._select(recurse, keys, strict):
            module._no_grad.difference_update(set(module._no_grad) if names is None else names)
            module._no_grad.update(module._fixed_keys())
        return self

    def _set_training_mode(self, mode: bool) -> None:
        self._training = mode

    def train(self, mode: bool = True) -> Self:
        """Put this module and those below it in training mode, or take them out of it."""
        return self.apply_to_modules(lambda _, module: module._set_training_mode(mode))

    def eval(self) -> Self:
        """Leave training mode: dropout stops and batch norms use their running statistics."""
        return self.train(False)

    def set_dtype(
        self, dtype: mx.Dtype, predicate: Callable[[mx.Dtype], bool] | None = _is_floating
    ) -> None:
        """Cast the parameters whose dtype ``predicate`` accepts; ``None`` accepts them all."""
        self.apply(lambda x: x.astype(dtype) if predicate is None or predicate(x.dtype) else x)


class _Selection(NamedTuple):
    """The walk of :meth:`Module.filter_and_map`.

    Nested functions would form a reference cycle, and so keep a dropped model's weights alive.
    """

    keeps: _Filter
    change: Callable[[Any], Any] | None
    is_leaf: _Filter | None

    def of_module(self, module: Module) -> dict[str, Any]:
        members = module.items()
        return {k: self.kept(module, k, v) for k, v in members if self.keeps(module, k, v)}

    def nested(self, module: Module, path: str, value: Any) -> Any:
        return self.kept(module, path, value) if self.keeps(module, path, value) else {}

    def kept(self, module: Module, path: str, value: Any) -> Any:
        if self.is_leaf is None or not self.is_leaf(module, path, value):
            if isinstance(value, Module):
                return self.of_module(value)
            if isinstance(value, dict):
                return {k: self.nested(module, f"{path}.{k}", v) for k, v in value.items()}
            if isinstance(value, list):
                return [self.nested(module, f"{path}.{i}", v) for i, v in enumerate(value)]
        return value if self.change is None else self.change(value)


def _check_weights(given: Mapping[str, Any], expected: Mapping[str, mx.array]) -> None:
    for problem, paths in (
        ("not in the model", given.keys() - expected.keys()),
        ("missing", expected.keys() - given.keys()),
    ):
        if paths:
            raise ValueError(
                f"[load_weights] {len(paths)} parameters are {problem}: {', '.join(sorted(paths))}"
            )
    for path, value in given.items():
        if not isinstance(value, mx.array):
            raise ValueError(f"[load_weights] {path} is a {type(value).__name__}, not an array")
        if value.shape != expected[path].shape:
            raise ValueError(
                f"[load_weights] {path} has shape {value.shape}; "
                f"the model needs {expected[path].shape}"
            )


def _find_key(container: Any, key: Any) -> Any:
    """The key or position under which ``container`` holds ``key``, or ``None``."""
    if isinstance(container, dict):
        # Flattening turns the keys "0" and 0 alike into list positions.
        return key if key in container else str(key) if str(key) in container else None
    return key if isinstance(key, int) and 0 <= key < len(container) else None


def _assign(target: Any, tree: Any, leaf_type: type, strict: bool, path: str) -> None:
    """Store the leaves of ``tree`` at the same places in ``target``, in place."""
    if not isinstance(tree, (dict, list)) or not isinstance(target, (dict, list)):
        if strict:
            raise ValueError(
                f"[update] cannot put a {type(tree).__name__} in place of the "
                f"{type(target).__name__} at '{path[1:]}'"
            )
        return
    for name, new in tree.items() if isinstance(tree, dict) else enumerate(tree):
        is_leaf = isinstance(new, leaf_type)
        if not is_leaf and type(new) is dict and not new:
            continue  # the placeholder of something filtered out
        key = _find_key(target, name)
        if key is None:
            if strict:
                raise ValueError(f"[update] the module has nothing at '{f'{path}.{name}'[1:]}'")
        elif is_leaf and isinstance(target[key], leaf_type):
            target[key] = new
        else:
            _assign(target[key], new, leaf_type, strict, f"{path}.{name}")
