"""The layering of the packages, and their completeness in a wheel."""

import ast
import tomllib
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from support import ROOT

#: From the bottom up. A part of the harness imports only from earlier layers.
LAYERS = [
    *("contracts", "formatting", "io", "measures", "scoring", "study", "storage", "results"),
    *("execution", "checks", "figures", "tables", "reports", "assessing", "api", "cli", "__main__"),
]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]


def list_source_files():
    """Return the dotted name of each directory that is installed, with its files."""
    files = {}
    for package, directory in SETUPTOOLS["package-dir"].items():
        for parent, subdirectories, names in (ROOT / directory).walk():
            subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
            name = ".".join([package, *parent.relative_to(ROOT / directory).parts])
            files[name] = [
                parent / x for x in names if f"{name}.{x}" not in SETUPTOOLS["package-dir"]
            ]
    return files


FILES = list_source_files()
MODULES = {
    package if path.stem == "__init__" else f"{package}.{path.stem}": (package, path)
    for package, paths in FILES.items()
    for path in paths
    if path.suffix == ".py" and not package.endswith(".starter")
}


def walk_executed_nodes(node):
    yield node
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from walk_executed_nodes(child)


def list_imports(module, walk):
    """Return the modules of ours that `module` imports, eagerly, lazily or inside a function."""
    package, path = MODULES[module]
    names = set()
    for node in walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{source}.{alias.name}" for alias in node.names)
            names.update(member if member in MODULES else source for member in members)
    return names & MODULES.keys()


IMPORTS = {module: list_imports(module, ast.walk) for module in MODULES}
RUNTIME_IMPORTS = {module: list_imports(module, walk_executed_nodes) for module in MODULES}


def get_child(module, package):
    """Return the part of `package` that contains `module`, or None."""
    if module.startswith(f"{package}."):
        return module.removeprefix(f"{package}.").partition(".")[0]
    return None


@pytest.mark.parametrize("package", [x for x, (name, _) in MODULES.items() if x == name])
def test_the_parts_of_a_package_import_each_other_without_a_cycle(package):
    graph = defaultdict(set)
    for module, imports in RUNTIME_IMPORTS.items():
        if part := get_child(module, package):
            graph[part] |= {get_child(name, package) for name in imports} - {part, None}
    assert set(TopologicalSorter(graph).static_order()) == set(graph)  # A cycle raises.


def test_each_part_imports_only_from_lower_layers():
    for module, imports in IMPORTS.items():
        part = get_child(module, "recovery")
        if part is None:
            continue
        allowed = LAYERS[: LAYERS.index(part)] if part in LAYERS else ["contracts"]
        if module == "recovery.generators.from_r":  # The R sessions are not likelihood code.
            imports = imports - {"recovery.estimators.r.function"}
        imported = {get_child(name, "recovery") or "recovery" for name in imports}
        # The command line calls the public functions, as a user's script does.
        assert imported <= {part, *allowed, *(["recovery"] if part == "cli" else [])}, module


def test_the_top_level_has_only_the_listed_parts():
    parts = {get_child(module, "recovery") for module in MODULES} - {None}
    assert parts == {*LAYERS, "generators", "estimators", "configs"}
    assert len(list((ROOT / "recovery").glob("*.py"))) <= 8


def test_every_package_and_data_file_is_in_the_wheel():
    packages = {name for name, (package, _) in MODULES.items() if name == package}
    assert packages == set(SETUPTOOLS["packages"])
    included = {path for package, path in MODULES.values() if package in packages}
    for package, patterns in SETUPTOOLS["package-data"].items():
        included.update(x for pattern in patterns for x in MODULES[package][1].parent.glob(pattern))
    assert included == {path for paths in FILES.values() for path in paths}
