"""What OpenVINO offers in fewer bits."""

from __future__ import annotations

from dataclasses import replace

from slowpath.formats.converted import OpenVinoModel
from slowpath.formats.model import Model
from slowpath.hardware.devices import NO_BFLOAT16, has_bfloat16
from slowpath.measure.loaded import LoadedModel
from slowpath.measure.verify.outputs import PRECISION_CHANGE
from slowpath.passes.base import Pass, PassContext, PassResult, computes_in


def in_bfloat16(loaded: LoadedModel) -> list[Pass]:
    """The files stay as they are. Its loader asks for the precision."""

    def make(model: Model, context: PassContext) -> PassResult:
        assert isinstance(model, OpenVinoModel)
        narrow = sorted({*model.interface.narrow_types, "bfloat16"})
        return PassResult(
            OpenVinoModel(model.path, replace(model.interface, precision="bf16", narrow_types=narrow))
        )

    ops = tuple(op.name for op in loaded.graph.ops if has_bfloat16())
    return [Pass("bfloat16", PRECISION_CHANGE, make, ops, computes_in("bfloat16"), no_match=NO_BFLOAT16)]
