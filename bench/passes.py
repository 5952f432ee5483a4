"""The speed of one pass in each layout that this device supports: `python -m bench.passes`.

G/s is 10⁹ point-component evaluations a second, in float32, with every fit running.
"""

import argparse
import functools
import timeit
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxmix as jm
from jaxmix.families import Elliptical
from jaxmix_kernels import LAYOUTS, Components, Layout, Points, Sums, check_layout, mixture_sums

FITS = 32
"""Those of each data set; they share its points."""


class Shape(NamedTuple):
    family: Elliptical
    p: int
    k: int
    n: int
    covariates: int = 0


SHAPES = [
    Shape(jm.Gaussian(), p=1, k=5, n=64),
    Shape(jm.Gaussian(), p=1, k=5, n=1536),
    Shape(jm.Laplace(), p=1, k=5, n=1536),
    Shape(jm.StudentT(df=5), p=1, k=5, n=1536),
    Shape(jm.Gaussian(), p=2, k=5, n=1536),
    Shape(jm.Gaussian(), p=4, k=5, n=1536),
    Shape(jm.Gaussian(), p=1, k=4, n=1536, covariates=3),
    Shape(jm.Gaussian(), p=8, k=8, n=1536),
]


def random_batch(shape: Shape, sets: int) -> tuple[Components, Points]:
    rng, (_, p, k, n, covariates) = np.random.default_rng(0), shape
    lead = sets, FITS, k
    single = functools.partial(jnp.asarray, dtype=jnp.float32)
    components = Components(
        log_weight=single(np.full(lead, -np.log(k))),
        log_peak=single(np.zeros((*lead, 1))),
        coef=single(rng.normal(size=(*lead, p, 1 + covariates))),
        whitener=single(np.broadcast_to(np.eye(p), (*lead, p, p))),
        shape=single(np.full(lead, getattr(shape.family, "df", 1e-2))),
    )
    values = rng.normal(size=(sets, p + covariates, n))
    return components, Points(single(values), single(np.ones((sets, n))))


def rate(shape: Shape, layout: Layout, evaluations: float) -> float:
    """G/s, with the data sets in turn on a CPU and all at once elsewhere, as the search has it."""
    per_set = FITS * shape.k * shape.n
    sets = max(1, round(evaluations / per_set / shape.p))
    of_set = jax.vmap(
        functools.partial(mixture_sums, shape.family.profile, layout=layout), (0, None)
    )

    @jax.jit
    def run(batch: tuple[Components, Points]) -> Sums:
        in_turn = 1 if jax.default_backend() == "cpu" else sets
        return lax.map(lambda own: of_set(*own), batch, batch_size=in_turn)

    batch = random_batch(shape, sets)
    seconds = timeit.repeat(lambda: jax.block_until_ready(run(batch)), number=1, repeat=6)
    return sets * per_set / min(seconds[1:]) / 1e9


def serves(layout: Layout, shape: Shape) -> bool:
    sizes = {"columns": shape.p + shape.covariates, "components": shape.k}
    try:
        check_layout(layout, jax.devices()[0], **sizes, missing=False, gate=False)
    except ValueError:
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--evaluations",
        type=float,
        default=1e7 if jax.default_backend() == "cpu" else 5e8,
        help="about how many to make in one call",
    )
    evaluations = parser.parse_args().evaluations
    print(f"G/s on {jax.devices()[0].device_kind}, JAX {jax.__version__}")
    line = "{:<16}{:>3}{:>3}{:>7}{:>12}" + "{:>10}" * len(LAYOUTS)
    print(line.format(*Shape._fields, *LAYOUTS))
    for shape in SHAPES:
        rates = [
            f"{rate(shape, layout, evaluations):.4g}" if serves(layout, shape) else "-"
            for layout in LAYOUTS
        ]
        print(line.format(repr(shape.family), *shape[1:], *rates), flush=True)


if __name__ == "__main__":
    main()
