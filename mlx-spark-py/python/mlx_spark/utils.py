"""Functions over trees: nested lists, tuples and dictionaries with anything at the leaves."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

__all__ = [
    "tree_flatten",
    "tree_map",
    "tree_map_with_path",
    "tree_merge",
    "tree_reduce",
    "tree_unflatten",
]

_IsLeaf = Callable[[Any], bool] | None
_CONTAINERS = (list, tuple, dict)
_MAX_LIST_GAP = 1 << 20


def _is_branch(node: Any, is_leaf: _IsLeaf) -> bool:
    return not (is_leaf is not None and is_leaf(node)) and isinstance(node, _CONTAINERS)


def _entries(branch: Any) -> Iterable[tuple[Any, Any]]:
    return branch.items() if isinstance(branch, dict) else enumerate(branch)


def _like(branch: Any, values: list[Any]) -> Any:
    """A container of the same kind as ``branch`` that holds ``values``."""
    if isinstance(branch, dict):
        return dict(zip(branch, values, strict=True))
    if hasattr(branch, "_fields"):
        return type(branch)(*values)
    return type(branch)(values)


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """Return a tree shaped like ``tree`` whose leaves are ``fn(leaf, *others)``.

    Args:
        fn: Called once for each leaf.
        tree: Decides the structure of the result.
        rest: More trees, each holding at least the branches of ``tree``. Their nodes at a
            leaf's position are passed to ``fn`` after the leaf.
        is_leaf: Says which containers to treat as leaves.
    """
    if not _is_branch(tree, is_leaf):
        return fn(tree, *rest)
    mapped = [
        tree_map(fn, child, *[other[key] for other in rest], is_leaf=is_leaf)
        for key, child in _entries(tree)
    ]
    return _like(tree, mapped)


def tree_map_with_path(
    fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None, path: Any = None
) -> Any:
    """As :func:`tree_map`, but ``fn`` first receives the leaf's dotted path below ``path``."""
    if not _is_branch(tree, is_leaf):
        return fn(path, tree, *rest)
    prefix = f"{path}." if path else ""
    mapped = [
        tree_map_with_path(
            fn, child, *[other[key] for other in rest], is_leaf=is_leaf, path=f"{prefix}{key}"
        )
        for key, child in _entries(tree)
    ]
    return _like(tree, mapped)


def _leaves(tree: Any, prefix: str, is_leaf: _IsLeaf) -> Iterator[tuple[str, Any]]:
    if _is_branch(tree, is_leaf):
        for key, child in _entries(tree):
            yield from _leaves(child, f"{prefix}.{key}", is_leaf)
    else:
        yield prefix[1:], tree


def tree_flatten(
    tree: Any,
    prefix: str = "",
    is_leaf: _IsLeaf = None,
    destination: list[tuple[str, Any]] | dict[str, Any] | None = None,
) -> Any:
    """List the leaves of ``tree`` as ``(dotted path, leaf)`` pairs.

    Args:
        tree: The tree to flatten.
        prefix: Put before each path, less its first character: ``".a"`` gives ``"a.0"``.
        is_leaf: Says which containers to treat as leaves.
        destination: A list or a dictionary to add the pairs to and return.
    """
    leaves = _leaves(tree, prefix, is_leaf)
    if destination is None:
        return list(leaves)
    if isinstance(destination, dict):
        destination.update(leaves)
    elif isinstance(destination, list):
        destination.extend(leaves)
    else:
        raise ValueError(
            f"[tree_flatten] destination must be a list or a dict, not {type(destination).__name__}"
        )
    return destination


def _is_position(key: str) -> bool:
    return key.isascii() and key.isdigit() and (key == "0" or key[0] != "0")


def tree_unflatten(tree: Iterable[tuple[str, Any]] | Mapping[str, Any]) -> Any:
    """Rebuild a tree from the output of :func:`tree_flatten`.

    A level whose keys are all positions (``0``, ``1``, ...) becomes a list, with ``{}`` in any
    gap. Every other level becomes a dictionary, as does one with a gap of over a million.
    """
    pairs = list(tree.items() if isinstance(tree, Mapping) else tree)
    if pairs and all(path == "" for path, _ in pairs):
        return pairs[-1][1]
    groups: dict[str, list[tuple[str, Any]]] = {}
    for path, leaf in pairs:
        key, _, below = path.partition(".")
        groups.setdefault(key, []).append((below, leaf))
    branches = {key: tree_unflatten(group) for key, group in groups.items()}
    if all(map(_is_position, branches)):
        length = max(map(int, branches), default=-1) + 1
        if length - len(branches) <= _MAX_LIST_GAP:
            return [branches.get(str(position), {}) for position in range(length)]
    return branches


def tree_reduce(
    fn: Callable[[Any, Any], Any], tree: Any, initializer: Any = None, is_leaf: _IsLeaf = None
) -> Any:
    """Fold the leaves with ``fn(total, leaf)``, from ``initializer`` or else the first leaf."""
    total = initializer
    for _, leaf in _leaves(tree, "", is_leaf):
        total = leaf if total is None else fn(total, leaf)
    return total


def _is_empty(node: Any) -> bool:
    return isinstance(node, _CONTAINERS) and len(node) == 0


def tree_merge(tree_a: Any, tree_b: Any, merge_fn: Callable[[Any, Any], Any] | None = None) -> Any:
    """Return one tree with the leaves of both. ``None`` and empty containers hold nothing.

    Where both trees have a leaf, the result has ``merge_fn(a, b)``; without ``merge_fn`` that
    is a ``ValueError``.
    """
    if tree_a is None or tree_b is None:
        return tree_b if tree_a is None else tree_a
    if _is_empty(tree_a) != _is_empty(tree_b):
        return tree_b if _is_empty(tree_a) else tree_a
    if isinstance(tree_a, dict) and isinstance(tree_b, dict):
        keys = {**tree_a, **tree_b}
        return {key: tree_merge(tree_a.get(key), tree_b.get(key), merge_fn) for key in keys}
    if isinstance(tree_a, list | tuple) and isinstance(tree_b, list | tuple):
        return _like(tree_a, [tree_merge(a, b, merge_fn) for a, b in zip_longest(tree_a, tree_b)])
    if merge_fn is None:
        raise ValueError("[tree_merge] both trees have a value in one place; pass merge_fn")
    return merge_fn(tree_a, tree_b)
