"""Run by test_transformations.py: the pure layer under `shard_map`, with its default checks."""

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

jax.config.update("jax_num_cpu_devices", 2)

import jaxmix as jm  # noqa: E402
from jaxmix.compat import enable_x64  # noqa: E402
from jaxmix.search import backend  # noqa: E402
from jaxmix_kernels import choose_layout  # noqa: E402
from tests.engine.jobs import COLUMNS, JOBS, PAIR, SLOW_JOBS, TRUTH  # noqa: E402


def sharded(function):
    mesh, split = Mesh(np.array(jax.devices("cpu")), ("sets",)), PartitionSpec("sets")
    return jax.jit(jax.shard_map(jax.vmap(function), mesh=mesh, in_specs=split, out_specs=split))


def of_draws(key):
    return jm.core.select(TRUTH.sample(3000, seed=key), key=key, max_k=4).k


for tables, options in (JOBS | SLOW_JOBS).values():
    twice = {name: np.stack([table, table]) for name, table in tables.items()}
    run = sharded(lambda each, own=options: jm.core.select(**each, **own, key=0, max_k=2).k)
    assert jax.eval_shape(run, twice).shape == (2,)

limited = np.where(COLUMNS[:, :3] < 0, -np.inf, COLUMNS[:, :3]), COLUMNS[:, :3].clip(0)
of_boxes = sharded(lambda *ends: jm.core.fit(jm.Intervals(*ends), 2, key=0).log_likelihood)
with enable_x64(True):
    assert jax.eval_shape(of_boxes, *(np.stack([end, end]) for end in limited)).shape == (2,)

keys = jax.random.split(jax.random.key(0), 2)
jax.eval_shape(sharded(lambda key: jm.core.fit(PAIR, 2, key=key)), keys)
jax.eval_shape(sharded(lambda x: jm.core.maximise(TRUTH, x)), np.stack([PAIR, PAIR]))
assert sharded(of_draws)(keys).tolist() == [3, 3]

if jax.__version_info__ >= (0, 11, 2):
    from tests.kernels.test_programs import H100

    backend.choose_layout = lambda _, **shape: choose_layout(H100, **shape)
    backend.trusts_mosaic = lambda _: True
    traced = sharded(lambda key: jm.core.fit(TRUTH.sample(300, seed=key), 2, key=key)).trace(keys)
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()
