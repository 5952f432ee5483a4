"""The cost of studies: `python -m bench.studies [paper] [million] [memory] [refusals]`.

Each measurement runs in a fresh process with no compilation cache.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def since(start: tuple[float, float]) -> str:
    wall, cpu = (now - then for now, then in zip(clocks(), start, strict=True))
    return f"{wall:.1f} s ({cpu:.1f} s of CPU)"


def paper_twice() -> None:
    for state in "cold, with imports", "warm":
        start = clocks()
        from jaxmix.studies.ready import paper

        with tempfile.TemporaryDirectory() as folder:
            report = paper.run(out=folder, progress=False)
        print(f"paper, {state}: {since(start)}", flush=True)
    print(report.sections[-1])


def million() -> None:
    """Of replicates on an accelerator. A CPU takes a hundredth of them."""
    import jax

    import jaxmix as jm

    truth = jm.Mixture(jm.Gaussian(), [0.25, 0.5, 0.25], [-3, 0, 3], 1)
    replicates, start = 10**4 if jax.default_backend() == "cpu" else 10**6, clocks()
    jm.study(truth, 1000, replicates, max_k=5, progress=False).table()
    print(f"{replicates:,} replicates of n = 1,000, k ≤ 5, cold: {since(start)}")


def peak_so_far() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def peak_memory(replicates: int) -> float:
    """In MiB, less the results themselves."""
    import jaxmix as jm

    truth, start = jm.Mixture(jm.Gaussian(), [0.4, 0.6], [0, 3], [1, 0.7]), clocks()
    with tempfile.TemporaryDirectory() as folder:
        result = jm.study(truth, 100, replicates, max_k=3, out=folder, progress=False)
        result.table()
    peak = peak_so_far()
    kept = sum(records.nbytes for records in result.records) / 2**20
    print(f"{replicates:,} replicates: {since(start)}, peak {peak:.0f} MiB, results {kept:.0f} MiB")
    return peak - kept


def fresh(function: Callable[..., Any], *arguments: Any) -> Any:
    pool = multiprocessing.get_context("spawn").Pool(1)
    try:
        return pool.apply(function, arguments)
    finally:
        pool.close()
        pool.join()


def memory() -> None:
    small, large = (fresh(peak_memory, replicates) for replicates in (10_000, 100_000))
    print(f"peak memory, results aside: {large / small:.2f}× for ten times the replicates")


def past_limits() -> dict[str, tuple[str, str | int]]:
    """Each input's file name, and its text or its size. A CSV's text is one of its rows."""
    saved = (Path(__file__).parents[1] / "tests/interfaces/version-1/selection.json").read_text()
    truth = "\n[truth]\nweights = [1]\nscale = 1\nloc = "
    grid = "".join(truth.replace("truth", f"truths.{i}") + "[0]" for i in range(1000))
    texts = {
        "nu = 10^12": saved.replace('"eps_bic"', f'"nu_bic", "nu": {10**12}'),
        "an order of 2 × 10^7": saved.replace('"orders": [', '"orders": [20000000, '),
        "a file of 8 GiB": 2**33,
    }
    studies = {
        "a study file of 8 GiB": 2**33,
        "a truth of 300,000 columns": f"n = 9{truth}[{[0] * 300_000}]",
        "100,000 values of n": f"n = {[*range(1, 100_001)]}{truth}[0]",
        "50,000 families": f"n = 9\nfamily = {[f't:{i + 1}' for i in range(50_000)]}{truth}[0]",
        "1,000 truths, 101 families": f"n = 9\nfamily = {[f't:{i + 1}' for i in range(101)]}{grid}",
        "1,000 truths of 10^8 replicates": f"n = 9\nreplicates = {10**8}{grid}",
        "10^8 replicates": f"n = 9\nreplicates = {10**8}{truth}[0]",
        "2^31 numbers in a data set": f"n = {2**30}{truth}[[0, 0]]",
    }
    return (
        {name: ("model.json", text) for name, text in texts.items()}
        | {name: ("study.toml", text) for name, text in studies.items()}
        | {"a design.json of 8 GiB": ("design.json", 2**33)}
        | {"a dense CSV of 4 GiB": ("data.csv", "1.5,2.5,1.5,2.5,1.5,2.5,1.5,2\n")}
    )


def refusal(name: str) -> None:
    import jaxmix as jm
    import jaxmix.studies.loading
    from jaxmix.cli import options, reading
    from jaxmix.cli.study_file import read

    file, content = past_limits()[name]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, file)).write_text("" if isinstance(content, int) else content)
        if isinstance(content, int):
            os.truncate(path, content)
        elif file == "data.csv":
            with path.open("a") as rows:
                rows.writelines(itertools.repeat(content * 2**15, 2**12))
        options.add_file(parser := argparse.ArgumentParser())
        start, before = clocks(), peak_so_far()
        try:
            if file == "study.toml":
                jm.study(**read(path))
            elif file == "data.csv":
                reading.read(parser.parse_args([str(path), "--header-row", "0"]))
            else:
                jm.load(folder if file == "design.json" else path)
        except ValueError as error:
            print(f"{name}: {since(start)}, {peak_so_far() - before:.0f} MiB more. {error!s:.150}")
        else:
            raise AssertionError(f"{name} was accepted.")


def refusals() -> None:
    for name in past_limits():
        fresh(refusal, name)


def main() -> None:
    parts = {"paper": lambda: fresh(paper_twice), "million": lambda: fresh(million)}
    parts |= {"memory": memory, "refusals": refusals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all of them")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - parts.keys():
        parser.error(f"choose from {', '.join(parts)}, not {min(unknown)}")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    for name in chosen:
        parts[name]()


if __name__ == "__main__":
    main()
