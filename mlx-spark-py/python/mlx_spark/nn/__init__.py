"""Neural networks: modules, layers, activations, losses and initialisers."""

from mlx_spark.nn import init as init
from mlx_spark.nn import layers as layers
from mlx_spark.nn import losses as losses
from mlx_spark.nn import utils as utils
from mlx_spark.nn.layers import *  # noqa: F403
from mlx_spark.nn.utils import value_and_grad as value_and_grad
