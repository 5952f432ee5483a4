"""What a user waits for in a fresh process, and what a second core gives."""

import statistics
import tempfile
import time

from bench import matrix, peers, processes
from bench.cells import Cell

_DATA = (
    "import time, numpy as np, jax, equinox; x = np.random.default_rng(0).normal(size=(1000, 1))"
)
_TIMED = "{}; started = time.perf_counter(); {}; print(time.perf_counter() - started)"
_SELECT = "import jaxmix as jm; jm.select(x)"
_GMMX = "import gmmx; [gmmx.GaussianMixtureSKLearn(k).fit(x).bic(x) for k in range(1, 10)]"
_COMMAND = ["-m", "jaxmix", "select", "faithful", "--columns", "waiting"]


def inside(setup: str, code: str, repeats: int = 3, **environment: str) -> float:
    """The median seconds of `code`, after `setup`, over fresh processes."""
    arguments = ["-c", _TIMED.format(setup, code)]
    return statistics.median(
        float(processes.output(arguments, None, 600, **environment)) for _ in range(repeats)
    )


def whole(arguments: list[str], repeats: int = 5, **environment: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        processes.output(arguments, None, 600, **environment)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def main() -> None:
    figures = {
        "import jax, equinox": whole(["-c", "import jax, equinox"]),
        "import jaxmix": whole(["-c", "import jaxmix"]),
        "from jaxmix import select": whole(["-c", "from jaxmix import select"]),
        "jaxmix --help": whole(["-m", "jaxmix", "--help"]),
        "first select, no cache (JAX imported)": inside(_DATA, _SELECT),
    }
    if peers.is_installed("gmmx"):
        figures["gmmx's first fits of k = 1..9 (JAX imported)"] = inside(_DATA, _GMMX)
    with tempfile.TemporaryDirectory() as folder:
        cache = {"JAX_COMPILATION_CACHE_DIR": folder}
        cache["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        figures["first select, with a cache (JAX imported)"] = inside(_DATA, _SELECT, 4, **cache)
        cache["JAXMIX_CACHE_SEARCHES"] = "1"
        figures["the same, with whole searches kept"] = inside(_DATA, _SELECT, 4, **cache)
        figures["command line, first run"] = whole(_COMMAND, 1, XDG_CACHE_HOME=folder)
        figures["command line, repeat run"] = whole(_COMMAND, XDG_CACHE_HOME=folder)
    for name, seconds in figures.items():
        print(f"| {name} | {seconds:.2f} s |")
    for cell in Cell(1000, sets=2000, max_k=5), Cell(1000, p=2, sets=200):
        one, two = (matrix.measure("jaxmix", cell, cell.sets, cores, 600) for cores in (1, 2))
        gain = matrix.warm_seconds(one) / matrix.warm_seconds(two)
        print(f"| two cores against one, {cell.name} | {gain:.2f}× |")


if __name__ == "__main__":
    main()
