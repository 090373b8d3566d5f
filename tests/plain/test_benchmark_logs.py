import pytest
from pytest import approx
from support import logs
from support.logs import check_text, rules, switches

import slowpath

IN_XNNPACK = [
    ("Convolution (NHWC, F32) IGEMM", "Delegate/Convolution (NHWC, F32) IGEMM:0", 6.0),
    ("Fully Connected (NC, F32) GEMM", "Delegate/Fully Connected (NC, F32) GEMM:1", 2.0),
    ("TOPK_V2", "[best, best:1]:7", 2.0),
]


def share_of(report, op_type):
    return sum(op.share for op in report.ops if op.type == op_type)


@pytest.mark.parametrize(
    "form", [{}, {"start": True}, {"start": True, "called": False}, {"csv": True}], ids=str
)
def test_a_whole_log_gives_the_steady_call_without_initialization(tmp_path, form):
    report = check_text(tmp_path, logs.benchmark_log(**form))
    assert (report.time.ms, report.time.first_ms, report.environment.threads) == (2000, 10000, 2)
    assert [(op.name, op.type, op.ms, op.share) for op in report.ops[:2]] == [
        ("[head/up_a]:1", "TRANSPOSE_CONV", 1250, 0.625),
        ("[head/up_b]:2", "TRANSPOSE_CONV", 400, 0.2),
    ]
    assert report.op_counts == {"TRANSPOSE_CONV": 2, "CONV_2D": 1, "ADD": 1}
    assert (report.findings[0].rule, report.findings[0].basis) == ("slow-transposed-conv", "log")
    assert (switches(report), report.caveats, len(report.log.runs)) == ({"xnnpack": "no"}, [], 1)


@pytest.mark.parametrize("csv", [False, True])
def test_xnnpack_types_keep_their_spaces_and_commas(tmp_path, csv):
    report = check_text(tmp_path, logs.op_profile(IN_XNNPACK, csv=csv))
    assert [(op.type, op.name) for op in report.ops[:2]] == [op[:2] for op in IN_XNNPACK[:2]]
    assert switches(report) == {"xnnpack": "partly"}
    [finding] = report.findings
    assert (finding.rule, finding.ops, finding.share) == ("outside-xnnpack", ("[best]:7",), approx(0.2))


def test_csv_without_spaces_has_unquoted_commas_in_its_types(tmp_path):
    text = "node type,first,avg_ms,%,cdf%,mem KB,times called,name\n"
    text += "Add (ND, F32),1,1.5,100%,100%,0,4,Delegate/Add:0\n"
    [op] = check_text(tmp_path, text).ops
    assert (op.type, op.ms) == ("Add (ND, F32)", 6.0)


def test_a_summary_alone_gives_a_row_for_each_type(tmp_path):
    report = check_text(tmp_path, logs.summary_table())
    assert [(op.name, op.share) for op in report.ops] == [
        ("TRANSPOSE_CONV", 0.825),
        ("CONV_2D", 0.15),
        ("ADD", 0.025),
    ]


def test_nodes_that_only_the_summary_counts_still_add_up(tmp_path):
    ops = [("SOFTMAX", "[out]:40", 10.0), *(("MUL", f"[m{n}]:{n}", 1 + n / 100) for n in range(40))]
    report = check_text(
        tmp_path, logs.node_table(ops, "Top by Computation Time", 3) + logs.summary_table(ops)
    )
    assert report.ops[0].name == "[out]:40"
    assert share_of(report, "MUL") == approx(47.8 / 57.8, abs=1e-4)
    assert not report.log.runs[0].is_excerpt


def test_an_excerpt_says_what_it_covers_and_does_not_rule_out_xnnpack(tmp_path):
    report = check_text(tmp_path, logs.node_table(title="Top by Computation Time", most=1))
    assert switches(report) == {"xnnpack": "unknown"}
    assert "cover 62.5%" in report.caveats[0]


def test_rows_need_no_header(tmp_path):
    rows = "\n".join(logs.node_table(start=True).splitlines()[2:])
    assert share_of(check_text(tmp_path, f"It printed\n{rows}"), "TRANSPOSE_CONV") == approx(0.825)


def test_initialization_is_left_out_even_without_its_title(tmp_path):
    report = check_text(tmp_path, logs.op_profile(logs.START_UP) + logs.op_profile())
    assert (report.time.ms, report.ops[0].type, len(report.log.runs)) == (2000, "TRANSPOSE_CONV", 1)
    alone = check_text(tmp_path, logs.op_profile(logs.START_UP))
    assert (alone.time, alone.ops) == (None, [])


def test_a_subgraph_is_not_counted_twice(tmp_path):
    main = logs.op_profile([("WHILE", "[loop]:0", 9.0), ("ADD", "[sum]:1", 1.0)])
    inner = logs.op_profile([("FULLY_CONNECTED", "[cell]:0", 8.0)])
    text = f"Primary graph (name: main) profile:\n{main}Subgraph (index: 1, name: body) profile:\n{inner}"
    report = check_text(tmp_path, text)
    assert (report.time.ms, [op.type for op in report.ops]) == (10, ["WHILE", "ADD"])
    assert "FULLY_CONNECTED" in report.log.runs[0].remarks[0]
    assert switches(report) == {"xnnpack": "unknown"}


def test_another_delegate_is_not_blamed_for_being_outside_xnnpack(tmp_path):
    report = check_text(tmp_path, logs.benchmark_log([("TfLiteGpuDelegateV2", "[out]:9", 4.0)]))
    assert (report.findings, report.exit_code) == ([], 0)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "applied GPU delegate, and it is partially executed by the delegate w/ 7",
            ("GPU", "partly", 7, None),
        ),
        ("Though NNAPI delegate is on, it will not be executed by the delegate", ("NNAPI", "no", None, None)),
        ("Replacing 8 out of 8 node(s) with delegate (TfLiteXNNPackDelegate)", ("XNNPACK", "yes", None, 8)),
        ("12 operations will run on the GPU, and the remaining 3 on the CPU", ("GPU", "partly", None, 12)),
        ("Created TensorFlow Lite XNNPACK delegate for CPU.", ("XNNPACK", "unknown", None, None)),
    ],
)
def test_delegate_messages(tmp_path, line, expected):
    [delegate] = check_text(tmp_path, line).log.runs[0].delegates
    assert (delegate.name, delegate.engaged, delegate.partitions, delegate.nodes) == expected


def test_the_first_line_of_statistics_is_the_warm_up(tmp_path):
    lines = logs.benchmark_log().splitlines(keepends=True)
    assert check_text(tmp_path, "".join(lines[:7])).time.ms == 2000
    assert "warm-up" in check_text(tmp_path, "".join(lines[:5])).log.runs[0].remarks[0]


def test_tensorflows_own_benchmark_says_nothing_of_xnnpack(tmp_path):
    report = check_text(tmp_path, logs.op_profile([("Conv2D", "a/conv", 3.0), ("Relu", "a/relu", 1.0)]))
    assert (report.ops[0].type, report.switches, report.findings) == ("Conv2D", [], [])


def test_a_comma_that_could_mean_either_is_named(tmp_path):
    with pytest.raises(slowpath.SlowpathError, match=r"Line 1 .* 12,345 could be a decimal mark"):
        check_text(tmp_path, "Inference timings in us: Init: 5, Inference (avg): 12,345")
    settled = check_text(tmp_path, "count=9 first=12,001 curr=12,002 min=12,000 max=13,000 avg=12,345 std=20")
    assert settled.time.ms == approx(12.345)


def test_ruy_on_its_plain_path(tmp_path):
    [finding] = check_text(tmp_path, logs.ruy_tree()).findings
    assert (finding.rule, finding.basis, finding.share) == ("ruy-slow-path", "log", approx(0.805))
    assert not check_text(tmp_path, logs.ruy_tree(), ignore="ruy-slow-path").findings


def test_ruy_on_a_vector_path(tmp_path):
    report = check_text(tmp_path, logs.ruy_tree("kNeon, optimized for out-of-order cores", "0x10"))
    assert (rules(report.findings + report.notes), report.log.ruy[0].kernels) == ([], {"kNeon": 0.805})


def test_tensorflows_profiled_pass_is_not_a_second_run(tmp_path):
    passes = [("without", 50), ("without", 4), ("with", 6)]
    text = "".join(
        f"Running benchmark for a while {how} detailed stats\n{logs.statistics(ms)}\n" for how, ms in passes
    )
    text += "Average inference timings in us: Warmup: 50000, no stats: 4000, with stats: 6000\n"
    assert [run.time.ms for run in check_text(tmp_path, text).log.runs] == [4]


def test_the_results_of_litert_benchmark(tmp_path):
    assert (
        check_text(tmp_path, "Warmup (avg):  9.00 ms (1 runs)\nInference (avg):  2.25 ms (50 runs)").time.ms
        == 2.25
    )


@pytest.mark.parametrize("suffix", [" for subgraph {}.", "."])
def test_a_subgraphs_nodes_are_not_the_models(tmp_path, suffix):
    line = "Replacing {} out of {} node(s) with delegate (TfLiteXNNPackDelegate) node" + suffix + "\n"
    report = check_text(tmp_path, line.format(7, 20, 0) + line.format(3, 3, 1))
    assert (switches(report), report.log.runs[0].delegates[0].nodes) == ({"xnnpack": "partly"}, 7)


def test_nodes_delegated_with_their_partitions(tmp_path):
    text = "TfLiteHexagonDelegate delegate: 8 nodes delegated out of 12 nodes with 3 partitions.\n"
    [delegate] = check_text(tmp_path, text).log.runs[0].delegates
    assert (delegate.name, delegate.engaged, delegate.partitions) == ("Hexagon", "partly", 3)


def test_a_log_cut_inside_its_last_figure(tmp_path):
    text = f"{logs.statistics(45.6)}\nInference timings in us: Init: 7, Inference (avg): 45"
    assert check_text(tmp_path, text).time.ms == approx(45.6)


def test_a_start_and_memory_below_zero(tmp_path):
    clean = logs.node_table(start=True)
    assert check_text(tmp_path, clean.replace(" 0.000\t", "-0.004\t")).ops == check_text(tmp_path, clean).ops


def test_reordered_columns_are_refused(tmp_path):
    lines = logs.node_table(csv=True).splitlines()
    with pytest.raises(slowpath.SlowpathError, match="not in the order"):
        check_text(tmp_path, "\n".join(", ".join(line.split(", ")[::-1]) for line in lines))


def test_a_ruy_profile_without_kernels_gives_no_verdict(tmp_path):
    report = check_text(tmp_path, "Thread 0 (70 samples)\n\n* 100.00% Conv\n")
    assert (report.log.kinds, report.findings) == (("ruy",), [])
