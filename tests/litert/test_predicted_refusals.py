import numpy as np
import pytest
from support.logs import rules, switches

import slowpath
from slowpath.formats.litert.model_builder import ModelBuilder


def int8_product(path, inner, then):
    """The wider `inner` is, the less the op after the product matters."""
    builder = ModelBuilder()
    x, y = (builder.tensor(name, (64, size), "int8", 0.1) for name, size in (("x", inner), ("y", 16)))
    weights = builder.constant(np.ones((16, inner), np.int8), 0.1)
    builder.op("FULLY_CONNECTED", [x, weights], y)
    if then:
        y = builder.op(then, [y], builder.tensor("after", (64, 16), "int8", 0.1))
    return builder.write(path / "m.tflite", [x], [y])


@pytest.mark.parametrize("options", [{"target": "arm-fp16"}, {"target": "avx2"}, {"static": True}], ids=str)
def test_a_costly_light_op_is_a_finding(tmp_path, options):
    report = slowpath.check(int8_product(tmp_path, 64, "HARD_SWISH"), **options)
    [finding] = report.findings
    assert (finding.rule, finding.basis, finding.ops) == ("outside-xnnpack", "predicted", ("after",))
    assert finding.fixable
    assert switches(report).get("xnnpack") == ("partly" if "target" in options else None)


@pytest.mark.parametrize(("then", "notes"), [("HARD_SWISH", ["outside-xnnpack"]), (None, [])])
def test_a_small_refusal_is_a_note(tmp_path, then, notes):
    report = slowpath.check(int8_product(tmp_path, 16384, then), target="arm-fp16")
    assert (report.findings, rules(report.notes), switches(report)["xnnpack"]) == ([], notes, "yes")
