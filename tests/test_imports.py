"""Imports point one way, as docs/architecture.md says."""

import ast
import graphlib
import importlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENGINE = [
    "compat locations atomic tracing checks linalg static",
    "bounds seeds observations",
    "tables factors intervals solvers criteria",
    "families",
    "mixture",
    "search",
    "host",
    "pseudo",
    "core",
]
LAYERS = [
    *ENGINE,
    "results",
    "api inference plots storage data",
    "studies opening sklearn",
    "cli __main__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}


def module_name(path, root):
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {module_name(path, ROOT): path for path in ROOT.glob("jaxmix/**/*.py")}


def imported(nodes):
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in SOURCES else node.module for name in inner}
    return {name for name in names if name.startswith("jaxmix.")}


def everywhere(path):
    """Inside functions and under TYPE_CHECKING too."""
    return imported(ast.walk(ast.parse(path.read_text())))


def package(name):
    return name.split(".")[1]


def is_engine(name):
    return name != "jaxmix" and HEIGHT[package(name)] < len(ENGINE)


def test_a_module_imports_only_from_below():
    """Above the engine, a method such as `Fit.plot` may import a higher package when called."""
    for name in SOURCES.keys() - {"jaxmix"}:
        path = SOURCES[name]
        names = everywhere(path) if is_engine(name) else imported(ast.parse(path.read_text()).body)
        assert all(HEIGHT[package(each)] <= HEIGHT[package(name)] for each in names), name


def test_every_module_imports():
    """Most are imported lazily, and .ci/run asks this of the oldest dependencies too."""
    for name in SOURCES.keys() - {"jaxmix.__main__"}:
        assert importlib.import_module(name).__name__ == name


def test_the_engine_has_no_cycle():
    graph = {name: everywhere(path) for name, path in SOURCES.items() if is_engine(name)}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph) > 40


def test_the_kernels_import_nothing_of_jaxmix():
    paths = list(ROOT.glob("kernels/**/*.py"))
    assert paths
    assert not set().union(*map(everywhere, paths))


def test_the_search_never_asks_which_family_it_has():
    for path in [*ROOT.glob("jaxmix/search/*.py"), *ROOT.glob("jaxmix/host/*.py")]:
        used = {node.id for node in ast.walk(ast.parse(path.read_text())) if type(node) is ast.Name}
        assert not used & {"Elliptical", "Gaussian", "Laplace", "StudentT", "CustomFamily"}, path
