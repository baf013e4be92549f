"""`mlx.core.distributed` for a group of one process, in which every collective is the identity."""

from typing import Any, NoReturn

from mlx_spark.core import array


class Group:
    """The group that holds this process alone."""

    def rank(self) -> int:
        """Zero."""
        return 0

    def size(self) -> int:
        """One."""
        return 1

    def split(self, color: int, key: int = -1) -> NoReturn:
        """Raises: one process cannot be split."""
        raise RuntimeError("[distributed] a group of one process cannot be split")


def is_available(backend: str = "any") -> bool:
    """False: there is no communication backend."""
    return False


def init(strict: bool = False, backend: str = "any", *, all_gather_factory: Any = None) -> Group:
    """The group of one process. With `strict`, which asks for a real backend, it raises."""
    if strict:
        raise RuntimeError("[distributed] MLX-Spark runs one process and has no backend")
    return Group()


def all_sum(x: array, *, group: Group | None = None, stream: Any = None) -> array:
    """The value of `x`, which is the whole of what the group holds."""
    return array(x)


all_max = all_min = all_gather = sum_scatter = all_sum


def send(*args: Any, **kwargs: Any) -> NoReturn:
    """Raises: there is no other process."""
    raise ValueError("[distributed] a group of one process has no one to send to or receive from")


recv = recv_like = send
