"""Yardsticks for a Gaussian fit, in NumPy and SciPy. They share no code with jaxmix's solvers."""

import numpy as np
from scipy import optimize, special

import jaxmix as jm


def bic_from(start: jm.Mixture, x: np.ndarray) -> float:
    """After plain EM, until a step gains under 0.001. It has scikit-learn's ridge, 10⁻⁶."""
    x, k = np.reshape(x, (len(x), -1)).T, start.k
    (p, n), weights, matrices = x.shape, np.asarray(start.weights), _matrices(start)
    centred, before = x - np.reshape(start.loc, (k, p, 1)), -np.inf
    for _ in range(1000):
        whitener = np.linalg.inv(np.linalg.cholesky(2 * matrices))
        heights = np.log(weights) + np.linalg.slogdet(whitener)[1] - p * np.log(np.pi) / 2
        white = whitener @ centred if p > 1 else whitener * centred
        log_likelihood, share = _posterior(
            heights[:, None] - np.einsum("kpn,kpn->kn", white, white)
        )
        if log_likelihood < before + 1e-3:
            break
        mass = share.sum(1)[:, None, None] + 1e-12
        centred = x - (share @ x.T)[..., None] / mass
        matrices = (centred * share[:, None]) @ centred.mT / mass + 1e-6 * np.eye(p)
        weights, before = mass.ravel() / n, log_likelihood
    return (k * (p + 1) * (p + 2) / 2 - 1) * np.log(n) - 2 * log_likelihood


def gain(mixture: jm.Mixture, x: np.ndarray) -> float:
    """L-BFGS's, in log-likelihood. Each component moves in units of its own standard errors."""
    x, k = np.reshape(x, (len(x), -1)), mixture.k
    (n, p), weights = x.shape, np.asarray(mixture.weights)
    whitener = np.linalg.inv(np.linalg.cholesky(_matrices(mixture)))
    white = whitener @ (x.T - np.reshape(mixture.loc, (k, p, 1)))
    log_peak, unit = np.linalg.slogdet(whitener)[1], 1 / np.sqrt(n * weights + 1)[:, None]
    is_diagonal = np.eye(p, dtype=bool)

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        tilt, shift, shear = np.split(position.reshape(k, -1) * unit, [1, 1 + p], axis=1)
        shear = np.tril(shear.reshape(k, p, p))
        root, centred = np.where(is_diagonal, np.exp(shear), shear), white - shift[..., None]
        z, log_weights = root @ centred, special.log_softmax(np.log(weights) + tilt[:, 0])
        heights = log_weights + log_peak + np.trace(shear, axis1=1, axis2=2)
        value, share = _posterior(heights[:, None] - (z * z).sum(1) / 2)
        mass, pulled = share.sum(1), z * share[:, None]
        by_root = -np.tril(pulled @ centred.mT)
        slopes = (
            (mass - n * np.exp(log_weights))[:, None],
            (root.mT @ pulled).sum(2),
            np.where(is_diagonal, by_root * root + mass[:, None, None], by_root).reshape(k, -1),
        )
        return -value, -(np.hstack(slopes) * unit).ravel()

    start, limits = np.zeros(k * (1 + p + p * p)), {"ftol": 1e-14, "gtol": 1e-6, "maxiter": 2000}
    with np.errstate(all="ignore"):
        found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=limits)
    return loss(start)[0] - found.fun


def _matrices(mixture: jm.Mixture) -> np.ndarray:
    if mixture.widths[0] > 1:
        return np.asarray(mixture.scale_matrix)
    return np.square(mixture.scale)[:, None, None]


def _posterior(joint: np.ndarray) -> tuple[float, np.ndarray]:
    """The log-likelihood and the responsibilities, from log(weight × density) as (k, n)."""
    relative = np.exp(np.maximum(joint - (top := joint.max(0)), -100))
    return (top + np.log(total := relative.sum(0))).sum(), relative / total
