"""What optimizers share: walking trees of parameters, and keeping state for each."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx_spark.core as mx
from mlx_spark.nn import Module
from mlx_spark.optimizers.schedulers import Schedule
from mlx_spark.utils import tree_map, tree_map_with_path, tree_merge

State = dict[str, Any]


class Optimizer:
    """The base class. A subclass defines :meth:`init_single` and :meth:`apply_single`.

    ``schedulers`` maps names in :attr:`state` to the schedules that set them before each step.
    """

    def __init__(self, schedulers: dict[str, Schedule] | None = None) -> None:
        self._state: State = {"step": mx.array(0, mx.uint64)}
        self._schedulers = dict(schedulers or {})

    @property
    def state(self) -> State:
        """The step, the learning rate and each parameter's state, in a tree like the model's."""
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state = state

    @property
    def step(self) -> mx.array:
        """The number of steps taken."""
        return self.state["step"]

    @property
    def learning_rate(self) -> mx.array:
        """The rate of the latest step. A schedule sets it anew before each."""
        return self.state["learning_rate"]

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | mx.array) -> None:
        self.state["learning_rate"] = mx.array(learning_rate)

    def _maybe_schedule(self, name: str, param: float | mx.array | Schedule) -> None:
        """Keep ``param`` in the state under ``name``, following it if it is a schedule."""
        if callable(param):
            self._schedulers[name] = param
            param = param(self.step)
        self.state[name] = mx.array(param)

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Put the starting state for ``parameter`` into the empty dictionary ``state``."""
        raise NotImplementedError

    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """Return ``parameter`` after one step, and update its ``state`` in place."""
        raise NotImplementedError

    def init(self, parameters: Any) -> None:
        """Create the state of each parameter that has none, as a step would."""
        self._states_of(parameters)

    def _states_of(self, tree: Any) -> Any:
        if isinstance(tree, dict):
            return self._complete(tree, self._state)
        # The top of the state must stay a dictionary, to hold the step.
        return self._complete({"parameters": tree}, self._state)["parameters"]

    def _complete(self, tree: Any, state: Any) -> Any:
        """``state``, extended in place where it can be, with an entry for each leaf of ``tree``."""
        if isinstance(state, mx.array):
            raise ValueError("[Optimizer] a parameter has the name of a setting, such as 'step'")
        if isinstance(tree, list | tuple):
            state = state if isinstance(state, list) else []
            state.extend({} for _ in range(len(tree) - len(state)))
            state[: len(tree)] = map(self._complete, tree, state)
        elif isinstance(tree, dict):
            if isinstance(state, list):  # keys such as "0" come back from a file as positions
                state = {str(key): value for key, value in enumerate(state)}
            for key, branch in tree.items():
                state[key] = self._complete(branch, state.get(key, {}))
        elif not state:
            self.init_single(tree, state)
        return state

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        """Take a step, and return the new value of each parameter that has a gradient."""
        states = self._states_of(gradients)
        for name, schedule in self._schedulers.items():
            self.state[name] = schedule(self.step)
        self.state["step"] = self.step + 1
        return tree_map(self.apply_single, gradients, parameters, states)

    def update(self, model: Module, gradients: Any) -> None:
        """Take a step on ``model``. Evaluate its parameters and :attr:`state` before the next."""
        model.update(self.apply_gradients(gradients, model))


class MultiOptimizer(Optimizer):
    """Gives each parameter to the first optimizer whose filter accepts its path and its value.

    There is one filter fewer than there are optimizers: the last takes what is left.
    """

    def __init__(
        self,
        optimizers: Sequence[Optimizer],
        filters: Sequence[Callable[[str, mx.array], bool]] = [],
    ) -> None:
        super().__init__()
        if len(filters) != len(optimizers) - 1:
            raise ValueError(
                f"[MultiOptimizer] {len(optimizers)} optimizers need {len(optimizers) - 1} "
                f"filters, not {len(filters)}"
            )
        self.optimizers = list(optimizers)
        self.filters = list(filters)

    def _shares(self, tree: Any) -> list[tuple[Optimizer, Any]]:
        """Each optimizer, with ``tree`` emptied of the others' leaves."""

        def owner(path: str, leaf: mx.array) -> Optimizer:
            pairs = zip(self.optimizers, self.filters, strict=False)
            return next((o for o, accepts in pairs if accepts(path, leaf)), self.optimizers[-1])

        owners = tree_map_with_path(owner, tree)
        return [(optimizer, _share(tree, owners, optimizer)) for optimizer in self.optimizers]

    def init(self, parameters: Any) -> None:
        for optimizer, share in self._shares(parameters):
            optimizer.init(share)

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        updated = None
        for optimizer, share in self._shares(gradients):
            updated = tree_merge(updated, optimizer.apply_gradients(share, parameters))
        return updated

    @property
    def state(self) -> State:
        """``{"states": [...]}``, with each optimizer's own state."""
        return {"states": [optimizer.state for optimizer in self.optimizers]}

    @state.setter
    def state(self, state: State) -> None:
        if len(state.get("states", ())) != len(self.optimizers):
            raise ValueError(f"[MultiOptimizer] needs {len(self.optimizers)} entries in 'states'")
        for optimizer, own in zip(self.optimizers, state["states"], strict=True):
            optimizer.state = own

    @property
    def step(self) -> mx.array:
        """The number of steps taken."""
        return self.optimizers[0].step

    @property
    def learning_rate(self) -> mx.array:
        """The first optimizer's rate. Setting it sets every optimizer's."""
        return self.optimizers[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | mx.array) -> None:
        for optimizer in self.optimizers:
            optimizer.learning_rate = learning_rate


def _share(tree: Any, owners: Any, optimizer: Optimizer) -> Any:
    return tree_map(lambda leaf, owner: leaf if owner is optimizer else {}, tree, owners)
