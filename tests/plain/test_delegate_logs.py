import pytest
from support import logs
from support.logs import check_text, rules, switches

RULE = "gpu-delegate-fallback"
CREATED = "Created TensorFlow Lite delegate for GPU.\n"
HEADER = "Following operations are not supported by GPU delegate:\n"
REFUSALS = (
    f"{HEADER}ARG_MAX: Operation is not supported.\n"
    "CUSTOM Decode_Boxes: Decode_Boxes\n"
    "DEQUANTIZE: \n"
    "SLICE: Max version supported: 2. Requested version 5.\n"
    "30 operations will run on the GPU, and the remaining 12 operations will run on the CPU.\n"
)
REPLACING = (
    "Replacing {} out of {} node(s) with delegate ({}) node, yielding 1 partitions for the whole graph.\n"
)
HEALTHY = CREATED + REPLACING.format(50, 50, "TfLiteGpuDelegateV2") + "Created 1 GPU delegate kernels.\n"
DYNAMIC = (
    "Attempting to use a delegate that only supports static-sized tensors with a graph that has "
    "dynamic-sized tensors (tensor#7 is a dynamic-sized tensor).\n"
)
THROWN = "java.lang.IllegalArgumentException: Internal error: Failed to apply delegate: "
NO_OPENCL = "Can not open OpenCL library on this device - dlopen failed\nFalling back to OpenGL\n"
ACCELERATOR = "INFO: [delegate_webgpu.cc:300] Created a WebGPU environment.\n"
STARTED = "I0000 00:00:1.5 77 delegate_kernel.cc:900] Initializing WebGPU-based API from graph.\n"
COMPILER = (
    "Edge TPU Compiler version 16.0.1\nNumber of Edge TPU subgraphs: 1\nTotal number of operations: 40\n"
)
MAPPED = ("CONV_2D", 30, "Mapped to Edge TPU")
UNMAPPED = [
    ("CONV_2D", 7, "More than one subgraph is not supported"),
    ("LEAKY_RELU", 3, "Operation not supported"),
]


def delegate(report):
    [run] = report.log.runs
    return run.delegates[0]


def table(rows, gap="      "):
    return "".join(gap.join(map(str, row)) + "\n\n" for row in [("Operator", "Count", "Status"), *rows])


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "    ",
        "> ",
        "E/tflite  ( 4120): ",
        "07-02 10:11:12.131  4120  4133 E tflite  : ",
        "2031-07-02 10:11:12.131  4120-4133  tflite   org.example.app   E  ",
        "2031-07-02 10:11:12.131415+0200 Camera[412:9001] ",
        "[app] ERROR: ",
    ],
)
def test_the_gpus_refusals_are_a_finding(tmp_path, prefix):
    report = check_text(tmp_path, "".join(prefix + line for line in (CREATED + REFUSALS).splitlines(True)))
    [finding] = report.findings
    assert (finding.rule, finding.basis, report.exit_code) == (RULE, "log", 1)
    assert finding.ops == ("ARG_MAX", "Decode_Boxes", "SLICE", "DEQUANTIZE")
    for words in ("12 of 42 nodes", "SLICE: Max version supported: 2. Requested", "--target mobile-gpu"):
        assert words in finding.message
    assert switches(report) == {"gpu-delegate": "partly"}


@pytest.mark.parametrize(
    "text",
    [
        REFUSALS.replace("\n", " "),
        REFUSALS.replace("_", r"\_"),
        REFUSALS.replace("DEQUANTIZE", "D/CAMERA: STATE: open\nDEQUANTIZE"),
        REFUSALS * 3,
    ],
    ids=["one line", "markdown", "other lines between", "loaded again"],
)
def test_a_list_as_people_paste_it(tmp_path, text):
    assert delegate(check_text(tmp_path, text)) == delegate(check_text(tmp_path, REFUSALS))


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("First 5 operations will run on the GPU, and the remaining 4 on the CPU.", ("partly", 5, 9)),
        ("No operations will run on the GPU, and all 9 operations will run on the CPU.", ("no", 0, 9)),
        ("", ("partly", None, None)),
    ],
)
def test_how_a_list_ends(tmp_path, ending, expected):
    report = check_text(tmp_path, f"{HEADER}MEAN: Operation is not supported.\n{ending}")
    said = delegate(report)
    assert ((said.engaged, said.nodes, said.all_nodes), report.findings[0].ops) == (expected, ("MEAN",))


def test_the_first_releases_gave_an_ops_number(tmp_path):
    text = "25 cannot be handled by this delegate. 8 ops will run on the GPU, and the remaining 1"
    assert check_text(tmp_path, text).findings[0].ops == ("SOFTMAX",)


@pytest.mark.parametrize("text", [HEALTHY, ACCELERATOR + STARTED, REPLACING.format(9, 9, "LITERT_CL")])
def test_a_healthy_gpu_log(tmp_path, text):
    report = check_text(tmp_path, text)
    assert (report.findings, report.notes, switches(report)) == ([], [], {"gpu-delegate": "yes"})


def test_the_accelerator_starts_after_a_refusal_too(tmp_path):
    assert switches(check_text(tmp_path, ACCELERATOR + REFUSALS + STARTED)) == {"gpu-delegate": "partly"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CREATED + DYNAMIC + "Failed to apply GPU delegate.", "dynamic size"),
        (ACCELERATOR + DYNAMIC, "dynamic size"),
        (
            f"{THROWN}{NO_OPENCL}TfLiteGpuDelegate Init: Batch size mismatch, expected 1 but got 6\n"
            "TfLiteGpuDelegate Prepare: delegate is not initialized\n"
            "Node number 50 (TfLiteGpuDelegateV2) failed to prepare.\n",
            "Batch size mismatch, expected 1 but got 6",
        ),
        (REFUSALS + "TfLiteMetalDelegate Prepare: Out of buffers\n", "Out of buffers"),
        (ACCELERATOR + "Failed to create litert::ml_drift::DelegateKernelLiteRt: Bad shape\n", "Bad shape"),
        (HEALTHY + THROWN + REFUSALS.replace("30", "38"), "does not say why"),
    ],
)
def test_the_whole_delegate_fails(tmp_path, text, cause):
    report = check_text(tmp_path, text)
    [finding] = report.findings
    assert (cause in finding.message.splitlines()[0], switches(report)) == (True, {"gpu-delegate": "no"})


def test_an_exception_that_names_no_delegate(tmp_path):
    report = check_text(tmp_path, THROWN + DYNAMIC)
    assert (rules(report.findings), report.switches) == ([RULE], [])


@pytest.mark.parametrize("before", ["", "Created TensorFlow Lite XNNPACK delegate for CPU.\n", HEALTHY])
def test_dynamic_sizes_are_not_always_the_gpus_trouble(tmp_path, before):
    assert not check_text(tmp_path, before + DYNAMIC).findings


def test_opengl_in_place_of_opencl(tmp_path):
    report = check_text(tmp_path, HEALTHY + NO_OPENCL)
    assert ("libOpenCL.so" in report.findings[0].message, switches(report)) == (True, {"gpu-delegate": "yes"})


def test_each_model_of_an_app_is_judged_apart(tmp_path):
    report = check_text(tmp_path, HEALTHY + REFUSALS)
    assert [run.delegates[0].engaged for run in report.log.runs] == ["yes", "partly"]
    assert report.findings[0].message.startswith("From line 4: ")


@pytest.mark.parametrize(("cpu_ms", "is_finding"), [(6.0, True), (0.1, False)])
def test_a_profile_weighs_what_stayed(tmp_path, cpu_ms, is_finding):
    ops = [("TfLiteGpuDelegateV2", "[out]:42", 4.0), ("ARG_MAX", "[best]:31", cpu_ms)]
    report = check_text(tmp_path, logs.benchmark_log(ops).replace("Graph:", REFUSALS + "Graph:"))
    [said] = [each for each in (report.findings if is_finding else report.notes) if each.rule == RULE]
    assert said.share == pytest.approx(cpu_ms / (4 + cpu_ms), abs=1e-3)


def test_nnapi(tmp_path):
    refusal = "WARNING: Operator PACK (v2) refused by NNAPI delegate: Unsupported operation type.\n"
    report = check_text(tmp_path, refusal * 2 + REPLACING.format(6, 8, "TfLiteNnapiDelegate"))
    [finding] = report.findings
    assert (finding.ops, report.switches) == (("PACK",), [])
    assert "2 of 8 nodes on the CPU.\nPACK: Unsupported operation type.\nTime" in finding.message
    failed = check_text(
        tmp_path, "NN API returned error ANEURALNETWORKS_BAD_DATA at line 9 while adding an op."
    )
    assert "BAD_DATA" in failed.findings[0].message
    assert not check_text(tmp_path, REPLACING.format(8, 8, "TfLiteNnapiDelegate")).findings


@pytest.mark.parametrize("gap", ["     ", "\t", " | ", ";"])
@pytest.mark.parametrize("before", ["", COMPILER])
def test_the_edge_tpu_compilers_table(tmp_path, before, gap):
    [finding] = check_text(tmp_path, before + table([MAPPED, *UNMAPPED], gap)).findings
    assert finding.ops == ("LEAKY_RELU",)
    assert "10 of 40 nodes on the CPU.\nLEAKY_RELU (3 ops): Operation not supported." in finding.message


def test_the_edge_tpu_compiler_without_its_table(tmp_path):
    counts = (
        "Number of operations that will run on Edge TPU: 1\nNumber of operations that will run on CPU: 39\n"
    )
    assert "39 of 40" in check_text(tmp_path, COMPILER + counts).findings[0].message
    assert "Internal" in check_text(tmp_path, COMPILER + "Internal compiler error.").findings[0].message
    assert delegate(check_text(tmp_path, COMPILER + "Compilation succeeded!")).engaged == "yes"


def test_an_edge_tpu_model_that_only_converts_on_the_cpu(tmp_path):
    assert check_text(tmp_path, table([MAPPED])).exit_code == 0
    report = check_text(tmp_path, table([MAPPED, ("QUANTIZE", 1, "Operation is working on another type")]))
    assert (report.findings, rules(report.notes)) == ([], [RULE])
