"""What SciPy's L-BFGS gains from a Gaussian fit. It shares no code with jaxmix's solvers."""

import numpy as np
from scipy import optimize, special

import jaxmix as jm


def gain(mixture: jm.Mixture, x: np.ndarray) -> float:
    """In log-likelihood. Each component moves in units of its own standard errors."""
    x, k = np.reshape(x, (len(x), -1)), mixture.k
    (n, p), weights = x.shape, np.asarray(mixture.weights)
    matrices = mixture.scale_matrix if p > 1 else np.square(mixture.scale)[:, None, None]
    whitener = np.linalg.inv(np.linalg.cholesky(matrices))
    white = whitener @ (x.T - np.reshape(mixture.loc, (k, p, 1)))
    log_peak, unit = np.linalg.slogdet(whitener)[1], 1 / np.sqrt(n * weights + 1)[:, None]
    is_diagonal = np.eye(p, dtype=bool)

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        tilt, shift, shear = np.split(position.reshape(k, -1) * unit, [1, 1 + p], axis=1)
        shear = np.tril(shear.reshape(k, p, p))
        root, centred = np.where(is_diagonal, np.exp(shear), shear), white - shift[..., None]
        z, log_weights = root @ centred, special.log_softmax(np.log(weights) + tilt[:, 0])
        heights = log_weights + log_peak + np.trace(shear, axis1=1, axis2=2)
        joint = heights[:, None] - (z * z).sum(1) / 2
        relative = np.exp(joint - joint.max(0))
        share = relative / relative.sum(0)
        mass, pulled = share.sum(1), z * share[:, None]
        by_root = -np.tril(pulled @ centred.mT)
        slopes = (
            (mass - n * np.exp(log_weights))[:, None],
            (root.mT @ pulled).sum(2),
            np.where(is_diagonal, by_root * root + mass[:, None, None], by_root).reshape(k, -1),
        )
        value = (joint.max(0) + np.log(relative.sum(0))).sum()
        return -value, -(np.hstack(slopes) * unit).ravel()

    start, limits = np.zeros(k * (1 + p + p * p)), {"ftol": 1e-14, "gtol": 1e-6, "maxiter": 2000}
    with np.errstate(all="ignore"):
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits)
    return loss(start)[0] - found.fun
