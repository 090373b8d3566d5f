"""What import-linter cannot hold: no circles within a layer, and no asking for a model's format."""

import ast
import importlib
import pkgutil
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import slowpath.formats
from slowpath.formats.model import Model

SOURCE = Path(slowpath.__file__).parent
# The report only words what the format is called.
MAY_ASK = {"formats", "backends", "worker", "report"}
NAMES = {"tflite", "litert", "tensorflow", "savedmodel", "graphdef", "keras", "h5"}


def kinds_of(model):
    return {model.__name__}.union(*map(kinds_of, model.__subclasses__()))


for module in pkgutil.walk_packages(slowpath.formats.__path__, "slowpath.formats."):
    importlib.import_module(module.name)
FORMATS = kinds_of(Model) - {"Model"}


def asks_for_a_format(code):
    """The lines that test a model's class, or compare its format or runtime with a name."""
    tree = ast.parse(code)
    asserted = {each for node in ast.walk(tree) if isinstance(node, ast.Assert) for each in ast.walk(node)}
    for node in set(ast.walk(tree)) - asserted:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance":
            if FORMATS & {getattr(each, "id", "") for each in ast.walk(node.args[1])}:
                yield node.lineno
        elif isinstance(node, ast.Compare):
            parts = list(ast.walk(node))
            words = {each.value for each in parts if isinstance(each, ast.Constant)}
            fields = {getattr(each, "attr", getattr(each, "id", "")) for each in parts}
            if words & NAMES and fields & {"format", "runtime", "name"}:
                yield node.lineno


@pytest.mark.parametrize(
    "code", ["isinstance(model, LiteRTModel | int)", "model.format in ('tflite',)", "runtime != 'litert'"]
)
def test_a_question_about_the_format_is_seen(code):
    assert list(asks_for_a_format(code)) == [1]


def test_only_formats_backends_and_the_worker_ask_for_the_format():
    files = [path for path in SOURCE.rglob("*.py") if path.relative_to(SOURCE).parts[0] not in MAY_ASK]
    assert files
    assert [f"{path}:{line}" for path in files for line in asks_for_a_format(path.read_text())] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("slowpath", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "slowpath.engine.evaluator" in list(TopologicalSorter(imports).static_order())  # or CycleError
