"""Keeping loops and branches whole, as XLA needs them."""

from __future__ import annotations

from typing import Any

from slowpath.formats.tensorflow.scope import scopes_of
from slowpath.formats.tensorflow.variables import functions_of

LOWERED = "_lower_using_switch_merge"


def keep_control_flow_whole(graph_def: Any, function: str) -> None:
    """In `function` and all that it calls, as an export with jit_compile=True leaves them.

    A session, as in TF Serving, would otherwise take them apart into ops that XLA cannot compile.
    """
    scopes, pending = dict(scopes_of(graph_def)), [function]
    while pending:
        scope = scopes.pop(pending.pop(), None)
        for node in scope.nodes if scope else ():
            if LOWERED in node.attr:
                del node.attr[LOWERED]
            pending += functions_of(node)
