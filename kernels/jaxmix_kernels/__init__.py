"""One pass over the data of a mixture, in several layouts that return the same sums."""

from jaxmix_kernels.centred import conditioned, log_joint
from jaxmix_kernels.contraction import einsum, spelling_out, stored
from jaxmix_kernels.dispatch import (
    LAYOUTS,
    Layout,
    check_layout,
    choose_layout,
    mixture_sums,
)
from jaxmix_kernels.interface import Components, Points, Profile, Radial, Sums
from jaxmix_kernels.products import product_log_joint, product_moments
from jaxmix_kernels.tiles import POINTS_AXIS, along_points, can_shard, over_tiles
from jaxmix_kernels.trust import distrust_mosaic, trusts_mosaic
from jaxmix_kernels.weighing import ABSENT, gate_sums, log_prior, log_uniform, split, unfolded

__all__ = [
    "ABSENT",
    "LAYOUTS",
    "POINTS_AXIS",
    "Components",
    "Layout",
    "Points",
    "Profile",
    "Radial",
    "Sums",
    "along_points",
    "can_shard",
    "check_layout",
    "choose_layout",
    "conditioned",
    "distrust_mosaic",
    "einsum",
    "gate_sums",
    "log_joint",
    "log_prior",
    "log_uniform",
    "mixture_sums",
    "over_tiles",
    "product_log_joint",
    "product_moments",
    "spelling_out",
    "split",
    "stored",
    "trusts_mosaic",
    "unfolded",
]
