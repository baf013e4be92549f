"""Loss functions. Each takes a ``reduction``: ``"none"``, ``"mean"`` or ``"sum"``."""

from mlx_spark.core import _nn

binary_cross_entropy = _nn.binary_cross_entropy
cosine_similarity_loss = _nn.cosine_similarity_loss
cross_entropy = _nn.cross_entropy
gaussian_nll_loss = _nn.gaussian_nll_loss
hinge_loss = _nn.hinge_loss
huber_loss = _nn.huber_loss
kl_div_loss = _nn.kl_div_loss
l1_loss = _nn.l1_loss
log_cosh_loss = _nn.log_cosh_loss
margin_ranking_loss = _nn.margin_ranking_loss
mse_loss = _nn.mse_loss
nll_loss = _nn.nll_loss
smooth_l1_loss = _nn.smooth_l1_loss
triplet_loss = _nn.triplet_loss
