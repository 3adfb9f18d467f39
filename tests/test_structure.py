"""The shape of the package, which the import contracts in pyproject.toml cannot state."""

import ast
import graphlib
from collections import Counter

from tests.shared import ROOT

FILES = sorted((ROOT / "segdask").rglob("*.py"))
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in FILES
}


def imported_by(path):
    """Yield our modules that a file imports anywhere, even only for types."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


def test_there_is_no_circle_of_imports():
    # The package's own module only lists the public names, which it imports when they are used.
    inner = MODULES.keys() - {"segdask"}
    graph = {name: inner.intersection(imported_by(MODULES[name])) for name in inner}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(inner)


def test_no_two_modules_share_a_name_and_no_folder_is_crowded():
    modules = [path for path in FILES if not path.stem.startswith("__")]
    names = Counter(path.stem for path in modules)
    assert [name for name, count in names.items() if count > 1] == []
    folders = Counter(path.parent for path in modules)
    assert [folder for folder, count in folders.items() if count > 13] == []
