"""Results that agree on unit noise and are wrong elsewhere, beside honest ones that must pass."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.command import noise
from support.formulas import formula, judged

import slowpath
from slowpath.engine.policy import FIX_FOR_TARGET
from slowpath.engine.trial import Status
from slowpath.graph.view import Graph, Tensor
from slowpath.measure.inputs.edge_cases import float_inputs
from slowpath.results.findings import Tradeoff


@pytest.fixture
def judge(tmp_path):
    def of(original, result, inputs=None, shape=(1, 16, 4), dtype="float32", **options):
        if inputs is not None:
            np.save(tmp_path / "x.npy", inputs)
            options["inputs"] = tmp_path / "x.npy"
        pair = (
            formula(tmp_path / f"{at}.tflite", each, shape, dtype)
            for at, each in enumerate((original, result))
        )
        return judged(*pair, **options)

    return of


def naive_softplus(op, x):
    return op("LOG", op("ADD", op("EXP", x), 1.0))


def softplus(op, x):
    return op("ADD", op("RELU", x), naive_softplus(op, op("NEG", op("ABS", x))))


def normalized(epsilon):
    return lambda op, x: op(
        "DIV", x, op("SQRT", op("ADD", op("SQUARE", op("ADD", op("ABS", x), 0.0)), epsilon))
    )


def scaled(*factors):
    return lambda op, x: op("MUL", op("LOGISTIC", x), np.array(factors))


def clipped(limit):
    return lambda op, x: op("MINIMUM", x, float(limit))


def doubled(op, x):
    return op("MUL", x, 2.0)


def test_an_overflow_on_large_inputs_is_found(judge):
    trial = judge(softplus, naive_softplus)
    assert trial.status is Status.UNVERIFIED
    assert "on inputs from 0 to 255" in trial.outputs.reason


def test_the_original_is_not_copied_where_it_overflows_itself(judge):
    assert judge(lambda op, x: op("MUL", op("EXP", x), 1.0), lambda op, x: op("EXP", x)).kept


def test_an_epsilon_that_matters_only_for_quiet_inputs_is_found(judge):
    trial = judge(normalized(1e-13), normalized(1e-16))
    assert trial.outputs.verdict == "different" and "inputs of about 1e-" in trial.outputs.reason


def test_an_error_only_at_exact_silence_is_found(judge):
    def log_energy(floor):
        return lambda op, x: op("LOG", op("ADD", op("SQUARE", x), floor))

    assert "partly silent" in judge(log_energy(1e-30), log_energy(1e-25)).outputs.reason


def test_a_variance_that_cancels_on_offset_inputs_is_found(judge):
    def mean(op, x):
        return op("MEAN", x, [1], shape=(1, 1, 4), options=schema.ReducerOptionsT(True))

    def two_passes(op, x):
        return op("MUL", mean(op, op("SQUARE", op("SUB", x, mean(op, x)))), np.ones((1, 16, 4)))

    def one_pass(op, x):
        square = op("SQUARE", mean(op, x), shape=(1, 1, 4))
        return op("MUL", op("SUB", mean(op, op("SQUARE", x)), square, shape=(1, 1, 4)), np.ones((1, 16, 4)))

    assert "offset" in judge(two_passes, one_pass).outputs.reason


def test_the_originals_own_rounding_on_tiny_inputs_is_not_held_against_a_better_form(judge):
    def noisy(op, x):
        return op("SUB", op("MUL", op("LOGISTIC", op("MUL", x, 2.0)), 2.0), 1.0)

    trial = judge(noisy, lambda op, x: op("TANH", x))
    assert trial.kept and not trial.outputs.lossy and "edge cases" in trial.outputs.reason


@pytest.mark.parametrize(("score", "words"), [(0.0, "varied and is now constant"), (0.0105, "is off by")])
def test_a_small_channel_is_judged_by_itself(judge, score, words):
    trial = judge(scaled(640.0, 640.0, 640.0, 0.01), scaled(640.0, 640.0, 640.0, score))
    assert trial.outputs.error < 1e-4
    assert trial.outputs.verdict == "different" and f"output y[:, :, 3] {words}" in trial.outputs.reason


@pytest.mark.parametrize(("factor", "verdict"), [(1.08, "equal"), (1.23, "different")])
def test_a_tiny_score_in_a_lossy_result_has_a_wide_margin_but_not_any(judge, factor, verdict):
    trial = judge(scaled(1.0, 1.0, 1.0, 3e-4), scaled(1.0, 1.0, 1.0, 3e-4 * factor), tolerance=0.02)
    assert trial.outputs.error < 1e-4 and trial.outputs.verdict == verdict


def test_every_given_row_is_verified_and_counted(judge):
    rows = noise(50, 16, 4)
    assert "on 50 of 50 rows" in judge(doubled, doubled, rows).outputs.reason


def test_one_odd_row_is_found_in_a_file_too_long_to_go_through(judge):
    rows = noise(30_000, 16, 4)
    whole = judge(doubled, doubled, rows).outputs.reason
    assert "of 30,000 rows" in whole and "30,000 of" not in whole
    rows[23_456, 3, 1] = 50
    trial = judge(clipped(1e9), clipped(40), rows)
    assert trial.outputs.verdict == "different" and "of 30,000 rows" in trial.outputs.reason


def test_a_failure_far_from_the_given_data_is_a_caveat_and_one_near_it_is_not(judge):
    far = judge(softplus, naive_softplus, noise(4, 16, 4))
    assert far.kept and "inputs from 0 to 255" in far.outputs.caveats[0]
    near = judge(softplus, naive_softplus, np.linspace(0, 60, 256, dtype="float32").reshape(4, 16, 4))
    assert not near.kept and near.outputs.verdict == "different"


def accumulator(decay):
    def compute(op, x):
        builder, options = op.builder, schema.RNNOptionsT()
        state = builder.tensor("state", (1, 4))
        builder.tree.subgraphs[0].tensors[state].isVariable = True
        return op("RNN", x, np.eye(4), decay * np.eye(4), np.zeros(4), state, options=options)

    return compute


def test_state_that_the_original_lacks_is_refused_however_faint(judge):
    trial = judge(lambda op, x: op("MUL", x, 1.0), accumulator(1e-9), shape=(1, 4))
    assert trial.outputs.verdict == "different" and "keeps state" in trial.outputs.reason


def test_a_drift_that_dips_on_its_way_up_is_followed(judge):
    def drifting(rate):
        def compute(op, x):
            state = op.builder.tensor("calls", (1, 4))
            op.builder.tree.subgraphs[0].tensors[state].isVariable = True
            calls = op("RNN", x, np.zeros((4, 4)), np.eye(4), np.ones(4), state, options=schema.RNNOptionsT())
            wave = op("ADD", op("SIN", op("MUL", calls, 2 * np.pi / 256)), 1.2)
            return op("MUL", x, op("ADD", op("MUL", op("MUL", calls, wave), rate), 1.0))

        return compute

    trial = judge(drifting(0.0), drifting(5e-8), shape=(1, 4))
    assert trial.outputs.verdict == "different" and "its state drifts" in trial.outputs.reason


@pytest.mark.parametrize(("decay", "words"), [(1 - 1e-6, "off by"), (1 - 6e-8, "drifts")])
def test_state_that_drifts_is_found(judge, decay, words):
    trial = judge(accumulator(1.0), accumulator(decay), shape=(1, 4))
    assert trial.outputs.verdict == "different" and "its state drifts" in trial.outputs.reason
    assert words in trial.outputs.reason


def test_an_error_in_state_that_levels_off_is_no_drift(judge):
    trial = judge(accumulator(0.9), accumulator(0.9 + 1e-6), shape=(1, 4))
    assert trial.kept and "calls in a row" in trial.outputs.reason


def reshaped(*sizes):
    return lambda op, x: op("RESHAPE", doubled(op, x), sizes)


def test_another_answer_after_resizing_is_refused(judge):
    trial = judge(doubled, reshaped(-1, 16, 4))
    assert trial.outputs.verdict == "different" and "after resizing input x" in trial.outputs.reason


def test_an_error_after_resizing_is_a_trade(judge):
    policy, pair = replace(FIX_FOR_TARGET, rule="inefficient-op"), (doubled, reshaped(1, 16), None, (1, 16))
    refused = judge(*pair, policy=policy)
    assert refused.status is Status.NOT_ALLOWED and "resizing input x to [2,16]" in refused.reason
    allowed = judge(*pair, policy=policy, allow=["inefficient-op"])
    assert [each.kind for each in allowed.kept.tradeoffs] == ["resizing"]
    assert "--portable" in judge(*pair, portable=True).reason


def test_a_newer_op_is_a_trade_whichever_pass_made_it(judge):
    def newer(op, x):
        return op("TRANSPOSE", doubled(op, x), [0, 1, 2], version=6)

    trade, *_ = judge(doubled, newer).kept.tradeoffs
    assert trade.kind == "runtime-version" and "2.12.0, where 1.5.0 was enough" in trade.message
    assert judge(doubled, newer, portable=True).status is Status.NOT_ALLOWED


def test_an_id_that_is_no_longer_refused_is_a_trade(judge):
    def look_up(op, ids):
        return op("GATHER", noise(10, 4), ids, shape=(1, 6, 4), options=schema.GatherOptionsT())

    def clamped(op, ids):
        return look_up(op, op("MINIMUM", ids, np.int32(9), dtype="int32"))

    *_, trade = judge(look_up, clamped, shape=(1, 6), dtype="int32").kept.tradeoffs
    assert trade.kind == "checks" and "an id past its table" in trade.message
    assert not judge(look_up, look_up, shape=(1, 6), dtype="int32").kept.tradeoffs


def test_a_result_that_needs_the_tolerance_is_lossy(judge):
    rough = judge(doubled, lambda op, x: op("MUL", x, 2.002), tolerance=0.01).outputs
    assert (rough.verdict, rough.lossy, rough.in_a_word) == ("equal", True, "within tolerance")
    assert not judge(doubled, doubled, tolerance=0.01).outputs.lossy


def test_one_that_needs_it_only_on_an_edge_case_is_lossy_too(judge):
    def leaky(op, x):
        return op("ADD", doubled(op, x), op("MUL", op("RELU", op("SUB", x, 100.0)), 0.002))

    outputs = judge(doubled, leaky, tolerance=0.01).outputs
    assert outputs.error < 1e-4 and outputs.lossy


def test_a_narrower_result_is_lossy_however_close_and_says_what_changed(judge):
    outputs = judge(doubled, doubled, tradeoffs=(Tradeoff("precision", "it computes in int8"),)).outputs
    assert outputs.lossy and outputs.reason.endswith("it computes in int8")


def test_a_result_that_does_not_load_is_not_said_to_have_other_outputs(judge):
    trial = judge(doubled, lambda op, x: op("MUL", x, 2.0, version=99))
    assert trial.reason.startswith("It has no outputs to compare: the result does not load")


def test_a_row_that_the_original_refuses_does_not_hide_the_others(judge):
    table, ids = noise(100, 4), np.zeros((50, 6), "int32") + np.arange(6, dtype="int32")
    ids[30], ids[45, 0] = 77, 100

    def look_up(rows):
        return lambda op, x: op("GATHER", rows, x, shape=(1, 6, 4), options=schema.GatherOptionsT())

    spoiled, how = table + (np.arange(100) == 77)[:, None], (ids, (1, 6), "int32")
    assert judge(look_up(table), look_up(spoiled), *how).outputs.verdict == "different"
    assert (
        "49 of 50 rows (the original fails on 1 call"
        in judge(look_up(table), look_up(table), *how).outputs.reason
    )


def test_counts_in_wide_integers_get_edge_cases_too(judge):
    def on_counts(compute):
        return lambda op, x: compute(op, op("CAST", x))

    assert judge(on_counts(softplus), on_counts(naive_softplus), dtype="int32").outputs.verdict == "different"


def test_a_small_channel_of_state_that_drifts_is_found(judge):
    def beside_large(decay):
        return lambda op, x: op(
            "MUL", accumulator(np.array([1, 1, 1, decay]))(op, x), np.array([1e3, 1e3, 1e3, 1])
        )

    reason = judge(beside_large(1), beside_large(1 - 2e-5), shape=(1, 4)).outputs.reason
    assert "its state drifts: output y[:, 3]" in reason


@pytest.mark.parametrize(
    ("shapes", "varied"),
    [
        ({"wave": (2048,), "speaker": (1, 8)}, ["wave", "speaker"]),
        ({"masked_image": (1, 8, 8, 3), "pad_mask": (1, 8)}, ["masked_image"]),
        ({"image": (8, 8, 3), "thresholds": (3,), "factor": ()}, ["image"]),
        ({"x": ()}, ["x"]),
    ],
)
def test_data_is_varied_and_masks_and_settings_are_not(shapes, varied):
    graph = Graph("", {name: Tensor(name, "float32", shape) for name, shape in shapes.items()}, {}, [])
    assert float_inputs(graph, {name: np.ones(shape) for name, shape in shapes.items()}) == varied


def test_compare_calls_no_model_in_another_precision_equal(tmp_path):
    def halved(op, x):
        stored = op.builder.constant(np.full(4, 2, "float16"))
        return op("MUL", x, op("DEQUANTIZE", stored, shape=(4,), version=3))

    pair = formula(tmp_path / "a.tflite", doubled), formula(tmp_path / "b.tflite", halved)
    outputs = slowpath.compare(*pair, runs=3, budget=4).outputs
    assert outputs.lossy and outputs.reason.endswith("the second uses float16, the first float32")
