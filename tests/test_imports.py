import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each may import only from the rows above its own.
LAYERS = [
    {"interrupts", "processes", "streams"},
    {"errors", "immutable", "sibling_modules"},
    {"checks", "files", "progress"},
    {"protocol", "boards", "cache", "signals"},
    {"numerics", "acados_install"},
    {"expressions"},
    {"nn"},
    {"primitives"},
    {"model"},
    {"plants", "analysis", "logs", "onnx_files", "learn", "schedules"},
    {"control", "identification"},
    {"estimation"},
    {"design"},
    {"monitor"},
    {"codegen"},
    {"toolchain"},
    {"hil"},
    {"results"},
    {"sim"},
    {"assessment", "campaigns", "imitation", "planner", "vision", "qlearning"},
    {"examples", "timing"},
    {"tuning", "exports"},
    {"design_file"},
    {"cli", "pytest_plugin"},
    {"__main__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}


def find_imports(source):
    """Yield each imported name as a tuple of its parts, inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (tuple((prefix + alias.name).split(".")) for alias in node.names)


def resolve_imports(sources):
    """Yield (importer, imported) among `sources`, which maps each module's path below the package to its text."""
    for module, source in sources.items():
        for package, *parts in find_imports(source):
            assert package != "loopwright_hil", f"{module} must import loopwright.hil"
            # A name is a module, a package, or a member of either.
            candidates = (parts, [*parts, "__init__"], parts[:-1], [*parts[:-1], "__init__"])
            imported = next((tuple(path) for path in candidates if tuple(path) in sources), None)
            if package == "loopwright" and imported not in (None, module, ("__init__",)):
                yield module, imported


def check_acyclic(imports):
    """Raise CycleError if the entries of any directory, each a module or a whole subpackage, import in a cycle."""
    graph = defaultdict(set)
    for importer, imported in imports:
        depth = next(
            index for index, (left, right) in enumerate(zip(importer, imported, strict=False)) if left != right
        )
        graph[importer[: depth + 1]].add(imported[: depth + 1])
    TopologicalSorter(graph).prepare()


@pytest.fixture(scope="module")
def imports():
    package = ROOT / "python/loopwright"
    sources = {path.relative_to(package).with_suffix("").parts: path.read_text() for path in package.rglob("*.py")}
    del sources["__init__",]
    return list(resolve_imports(sources))


def test_packages_import_only_from_lower_layers(imports):
    upward = [
        (importer, imported)
        for importer, imported in imports
        if importer[0] != imported[0] and RANK[imported[0]] >= RANK[importer[0]]
    ]
    assert upward == []


def test_no_directory_has_an_import_cycle(imports):
    check_acyclic(imports)


@pytest.mark.parametrize(
    "source",
    ["import loopwright.a.first", "from loopwright.a import first", "def f():\n    from loopwright.a.first import g"],
)
def test_planted_cycle_is_found(source):
    sources = {("a", "first"): "from loopwright.a.inner.second import f", ("a", "inner", "second"): ""}
    check_acyclic(resolve_imports(sources))
    with pytest.raises(CycleError):
        check_acyclic(resolve_imports(sources | {("a", "inner", "third"): source}))


@pytest.mark.slow
def test_every_public_name_loads_and_none_needs_jax():
    script = "import sys; from loopwright import *; assert MPC and 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
