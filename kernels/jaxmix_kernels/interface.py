"""What the pass takes and returns, for one fit on one data set. Batch it with `jax.vmap`.

Component j gives a point the log-density `log_peak[j] + profile(q).log_kernel`, where
q = ‖whitener[j] · residual‖² and residual = response − coef[j] · [1, covariates].
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Array, ArrayLike, Float


class Points(NamedTuple):
    """Weighted points. Padding has weight 0 and finite values."""

    values: Float[Array, "columns n"]
    """The p responses (NaN where missing), then c − 1 covariates, then g concomitants."""
    weight: Float[Array, " n"]
    grain: Float[Array, " n"] | None = None
    """Where a point stands for a group of rows, that group's variance."""
    jitter: Float[Array, "p n"] | None = None
    """Where a response stands for a cell of a grid, its variance over that cell."""
    labels: Float[Array, " n"] | None = None
    """The component that each point is known to come from, or −1."""


class Components(NamedTuple):
    log_weight: Float[Array, " k"]
    """Normalised, unless there is a gate."""
    log_peak: Float[Array, "k missing+1"]
    """The log normalising constant for a row with 0, 1, … missing cells."""
    coef: Float[Array, "k p c"]
    whitener: Float[Array, "k p p"]
    """The inverse of the scale matrix's lower Cholesky factor."""
    shape: Float[Array, " k"]
    """Handed to the profile."""
    gate: Float[Array, "k g"] | None = None
    """The slopes of the log weights in the concomitants."""
    per_jitter: Float[Array, "k p"] | None = None
    """What a unit of jitter adds to q. The precision's diagonal makes q its mean over the cell."""
    log_noise: Float[Array, ""] | None = None
    """The log weight of a further, uniform component. It has no part in the sums by component."""
    log_sides: Float[Array, " p"] | None = None
    """Those of its box."""


class Radial(NamedTuple):
    """A family's terms at a squared distance q."""

    log_kernel: Array
    factor: Array | None = None
    """−2 ∂log_kernel/∂q; None stands for 1."""
    score: Array | None = None
    """∂log_kernel/∂shape, if the shape is estimated."""


Profile = Callable[[Array, ArrayLike, ArrayLike], Radial]
"""(q, shape, observed dimensions) -> terms, elementwise."""


class Sums(NamedTuple):
    """Sums over the points. `share` is weight × posterior, and `reweighted` is share × factor."""

    log_likelihood: Float[Array, ""]
    mass: Float[Array, "k missing+1"]
    """Σ share, by the row's number of missing cells."""
    gram: Float[Array, "k c c"]
    """Σ reweighted · design designᵀ, with design = [1, covariates]."""
    cross: Float[Array, "k p c"]
    """Σ reweighted · residual designᵀ."""
    scatter: Float[Array, "k p p"]
    """Σ reweighted · residual residualᵀ, with missing cells integrated out."""
    entropy: Float[Array, ""] | None = None
    """−Σ share · log posterior, on request."""
    shape_score: Float[Array, " k"] | None = None
    grain: Float[Array, " k"] | None = None
    gate_score: Float[Array, "k g+1"] | None = None
    gate_information: Float[Array, "k g+1 g+1"] | None = None
    jitter: Float[Array, "k p"] | None = None
    """Σ reweighted · jitter, which `scatter` does not include."""
