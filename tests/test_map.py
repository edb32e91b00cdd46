"""The rules of the map in docs/design.md that import-linter cannot state."""

import ast
from collections import Counter
from importlib import import_module
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
FOLDERS = ("policies", "evaluation", "gateway")


def test_a_package_is_used_only_through_the_modules_that_it_lists():
    graph = grimp.build_graph(*(f"understudy.{name}" for name in FOLDERS), cache_dir=None)
    intrusions = []
    for package in filter(graph.find_children, graph.modules):
        public = {f"{package}.{name}" for name in import_module(package).__all__}
        for private in graph.find_children(package) - public:
            for module in {private, *graph.find_descendants(private)}:
                importers = graph.find_modules_that_directly_import(module)
                intrusions += [(it, module) for it in importers if not it.startswith(package)]

    assert intrusions == []


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for folder in FOLDERS
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef)
    )

    assert [name for name, count in names.items() if count > 1] == []
