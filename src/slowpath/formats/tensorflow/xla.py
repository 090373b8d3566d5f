"""Taking functions out of XLA, and putting them in."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

MUST_COMPILE = "_XlaMustCompile"


def must_compile(attributes: Any) -> bool:
    return MUST_COMPILE in attributes and bool(attributes[MUST_COMPILE].b)


def leave_xla(graph_def: Any, object_graph: Any, functions: Collection[str]) -> None:
    """The mark stands on the function, on each call of it, and on the object that Python restores."""
    for owner in [graph_def, *graph_def.library.function]:
        is_function = owner is not graph_def
        if is_function and owner.signature.name in functions:
            _unmark(owner.attr)
        for node in owner.node_def if is_function else owner.node:
            if node.op in functions or ("f" in node.attr and node.attr["f"].func.name in functions):
                _unmark(node.attr)
    for node in object_graph.nodes if object_graph else []:
        if set(node.function.concrete_functions) & set(functions):
            node.function.function_spec.ClearField("jit_compile")
        if node.bare_concrete_function.concrete_function_name in functions:
            node.bare_concrete_function.function_spec.ClearField("jit_compile")


def _unmark(attributes: Any) -> None:
    if must_compile(attributes):
        for name in {MUST_COMPILE, "_noinline"} & set(attributes):  # the second only protects the first
            del attributes[name]


def enter_xla(graph_def: Any, functions: Collection[str]) -> None:
    """Mark functions as an export with jit_compile=True does."""
    for function in graph_def.library.function:
        if function.signature.name in functions:
            function.attr[MUST_COMPILE].b = function.attr["_noinline"].b = True
    for node in graph_def.node:
        if "f" in node.attr and node.attr["f"].func.name in functions:
            node.attr[MUST_COMPILE].b = True
