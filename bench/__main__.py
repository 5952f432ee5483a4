"""Run the suite for the device that JAX finds. Any part also runs alone: python -m bench.PART."""

import argparse
import subprocess
import sys

from bench import matrix, processes

_CPU_PARTS = (
    "startup",
    "methods",
    "pseudo",
    "bootstrap",
    "passes",
    "transfers",
    "useful",
    "launches",
)
_GPU_PARTS = "passes", "transfers", "useful", "studies million"

if __name__ == "__main__":
    parts = (
        "matrix, boxes, defaults, families, float32, maxima, structures, studies, release, ties, "
        + ", ".join(_CPU_PARTS)
    )
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, epilog=f"Parts: {parts}."
    )
    parser.add_argument("--quick", action="store_true", help="only the matrix's first three cells")
    quick = parser.parse_args().quick
    # Asked in another process, so that this one does not hold the GPU's memory.
    platform = processes.output(["-c", "import jax; print(jax.default_backend())"], None, 120)
    on_cpu = platform.strip() == "cpu"
    matrix.main(["0", "1", "2"] if quick and on_cpu else [], on_gpu=not on_cpu)
    for part in () if quick else _CPU_PARTS if on_cpu else _GPU_PARTS:
        print(f"\n{part}", flush=True)
        subprocess.run(
            [sys.executable, "-m", *f"bench.{part}".split()], cwd=processes.ROOT, check=True
        )
