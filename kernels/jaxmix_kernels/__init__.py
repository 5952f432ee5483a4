"""One pass over the data of a mixture, in several layouts that return the same sums."""

from jaxmix_kernels.centred import conditioned, log_joint
from jaxmix_kernels.dispatch import (
    LAYOUTS,
    Layout,
    check_layout,
    choose_layout,
    mixture_sums,
)
from jaxmix_kernels.interface import Components, Points, Profile, Radial, Sums
from jaxmix_kernels.products import product_log_joint, product_moments
from jaxmix_kernels.tiles import over_tiles
from jaxmix_kernels.weighing import einsum, gate_sums, log_prior, split

__all__ = [
    "LAYOUTS",
    "Components",
    "Layout",
    "Points",
    "Profile",
    "Radial",
    "Sums",
    "check_layout",
    "choose_layout",
    "conditioned",
    "einsum",
    "gate_sums",
    "log_joint",
    "log_prior",
    "mixture_sums",
    "over_tiles",
    "product_log_joint",
    "product_moments",
    "split",
]
