import re

import pytest
from pytest import approx
from support import logs
from support.logs import check_text, rules, switches

import slowpath
from slowpath.traces.kernels import classify

SGEMM, EIGEN = "ampere_sgemm_64x32_sliced1x4_nt", "void Eigen::internal::EigenMetaKernel<A, int>(A, int)"
TF32 = "sm86_xmma_wgrad_implicit_gemm_indexed_tf32f32_tf32f32_f32_nhwckrsc_nhwc"


def table(most=None, **shares):
    names = {"sgemm": SGEMM, "eigen": EIGEN, "tf32": TF32, "fusion": "gemm_fusion_dot_4"}
    return logs.nsys_table([(names.get(key, key), share * 10**6, 10) for key, share in shares.items()], most)


@pytest.mark.parametrize(
    ("name", "kind", "dtype"),
    [
        (TF32, "tensor-core", "tf32"),
        (
            "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_256x64_16x4_tn_align2>(P)",
            "tensor-core",
            "tf32",
        ),
        ("void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_…", "tensor-core", None),
        ("cutlass_75_tensorop_f16_s1688gemm_f16_64x64_nn_align8", "tensor-core", "float16"),
        ("sm90_xmma_gemm_bf16bf16_bf16f32_f32_nn_n_warpgroupsize2x1x1", "tensor-core", "bfloat16"),
        ("volta_h884gemm_64x128_ldg8_nt", "tensor-core", "float16"),
        ("turing_int8_i8816cudnn_int8_128x128", "tensor-core", "int8"),
        ("nvjet_hsh_128x128_64x6_2x1_v_bz_TNT", "tensor-core", None),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize32x32x8_ffma_aligna4", "plain", None),
        ("maxwell_fp16_scudnn_fp16_128x32_relu_small_nn", "plain", "float16"),
        ("void cudnn::cnn::conv2d_c1_k1_nhwc<__half, float>(P)", "direct", "float16"),
        ("void fft2d_c2r_64x64<float>(float*)", "fft", None),
        ("void tensorflow::functor::SwapDimension1And2InTensor3UsingTiles<int, 256>(int)", "layout", None),
        ("[CUDA memcpy DtoH]", "copy", None),
        ("stream_executor::gpu::RedzoneAllocatorKernel(unsigned char*)", "autotuning", None),
        ("sm80_xmma_fprop_implicit_gemm_f32…", "unknown", None),
        ("void xmma::gemm::kernel<xmma::Ampere_hmma_bf16_traits>(P)", "tensor-core", "bfloat16"),
        ("void cudnn::ops::genericTranspose_kernel<float, float>(P)", "layout", None),
        ("sigmma_step(float*)", "unknown", None),
        ("loop_add_fusion_3", "unknown", None),
        ("my_own_kernel(float*)", "unknown", None),
    ],
)
def test_kernel_names(name, kind, dtype):
    assert classify(name) == (kind, dtype)


@pytest.mark.parametrize("separator", ["  ", " ", "\t", ",", ";", " | "])
@pytest.mark.parametrize(
    ("groups", "mark"), [("", "."), (",", "."), (".", ","), (" ", ","), ("\u202f", ","), ("'", ".")]
)
@pytest.mark.parametrize("columns", [{}, {"old": True}, {"grid": True}], ids=str)
def test_nsys_in_any_locale(tmp_path, separator, groups, mark, columns):
    report = check_text(tmp_path, logs.nsys_table(separator=separator, groups=groups, mark=mark, **columns))
    kernels = report.log.runs[0].kernels
    assert [(each.name, each.ms * 1e6, each.calls) for each in kernels] == [
        approx(each) for each in logs.KERNELS
    ]
    assert (report.tensor_core_share, report.caveats) == (0.6, [])
    assert switches(report) == {"tf32": "no", "mixed-float16": "yes"}
    assert rules(report.findings) == ["layout-conversions"]


def test_nsys_rows_without_their_header(tmp_path):
    [run] = check_text(tmp_path, logs.nsys_table(groups=",").partition("\n")[2]).log.runs
    assert run.ops == check_text(tmp_path, logs.nsys_table()).log.runs[0].ops
    assert "nanoseconds" in run.remarks[0]


def test_old_nvprof_gives_its_api_calls_the_same_header(tmp_path):
    header = "Time(%)  Time  Calls  Avg  Min  Max  Name\n"
    row = "100.00%  2.5ms  5  500us  400us  600us  {}\n"
    report = check_text(
        tmp_path, f"{header}{row.format(SGEMM)}\n==1== API calls:\n{header}{row.format('other')}"
    )
    assert [op.name for run in report.log.runs for op in run.ops] == [SGEMM]


def test_the_unit_comes_from_the_header(tmp_path):
    text = f"Time (%)  Total Time (ms)  Instances  Avg (ms)  Name\n100.0  1.500  3  0.500  {SGEMM}\n"
    assert check_text(tmp_path, text).ops[0].ms == 1.5


def test_tables_that_only_look_like_kernel_tables(tmp_path):
    others = [
        table(cudaMalloc=5).replace("Instances", "Num Calls"),
        table(poll=5).replace("Instances", "Calls"),
        table(train_step=5).replace("Name", "Range"),
        table(copies=5).replace("Instances", "Count").replace("Name", "Operation"),
    ]
    report = check_text(tmp_path, "\n".join([*others, table(sgemm=5), *others]))
    assert [op.name for op in report.ops] == [SGEMM]
    with pytest.raises(slowpath.SlowpathError, match="lists no kernels"):
        check_text(tmp_path, others[0])


@pytest.mark.parametrize("first_line", [0, 2])
def test_nvprof_has_a_unit_on_each_value_and_stops_at_the_api_calls(tmp_path, first_line):
    report = check_text(tmp_path, "\n".join(logs.nvprof_table().splitlines()[first_line:]))
    assert [(op.name, op.ms * 1e6) for op in report.ops] == [approx(each[:2]) for each in logs.KERNELS]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_nvprof_csv_has_its_units_in_the_second_row(tmp_path, separator):
    rows = [
        '"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"',
        ",%,us,,us,us,us,",
        f'"GPU activities",100.000000,2500.0,5,500.0,400.0,600.0,"{SGEMM}"',
        '"API calls",100.000000,9000.0,5,1800.0,1.0,8000.0,"cudaLaunchKernel"',
    ]
    [op] = check_text(tmp_path, "\n".join(rows).replace(",", separator)).ops
    assert (op.name, op.ms) == (SGEMM, 2.5)
    with pytest.raises(slowpath.SlowpathError, match="row of units"):
        check_text(tmp_path, "\n".join(rows[::2]))


@pytest.mark.parametrize(
    ("text", "tf32", "found"),
    [
        (table(tf32=70, eigen=30), "yes", []),
        (table(tf32=40, sgemm=30, eigen=30), "partly", []),
        (table(sgemm=70, eigen=30), "no", ["no-tensor-cores"]),
        (table(eigen=97, sgemm=3), "no", []),
        (table(eigen=100), "unknown", []),
        (table(1, sgemm=40, tf32=35, eigen=25), "unknown", []),  # the missing rows may hold anything
        (table(1, sgemm=80, eigen=20), "unknown", ["no-tensor-cores"]),
        (table(fusion=60, sgemm=40), "unknown", []),
        (table(redzone_checker=60, sgemm=40), "no", ["profile-is-autotuning"]),
        (table(redzone_checker=60, tf32=40), "unknown", ["profile-is-autotuning"]),
    ],
    ids=range(10),
)
def test_verdicts_go_no_further_than_the_rows(tmp_path, text, tf32, found):
    report = check_text(tmp_path, text)
    assert (switches(report)["tf32"], rules(report.findings)) == (tf32, found)


def test_minor_causes_are_notes(tmp_path):
    report = check_text(tmp_path, table(tf32=94, nhwcToNchwKernel=4, redzone_checker=2))
    assert (report.exit_code, rules(report.notes)) == (0, ["profile-is-autotuning", "layout-conversions"])


def test_a_row_that_cannot_be_read_is_named_and_the_rest_is_kept(tmp_path):
    header, *rows = table(sgemm=60, eigen=40).splitlines()
    report = check_text(tmp_path, "\n".join([header, rows[0], "40.0 7 8 9 10 11 12 13 14 15 broken"]))
    assert [op.name for op in report.ops] == [SGEMM]
    assert "Line 3 was left out" in report.caveats[0]
    assert "cover 60.0%" in report.caveats[1]


@pytest.mark.parametrize(
    "text",
    [
        "Time\tTotal Time\tInstances\tAvg\tMed\tMin\tMax\tStdDev\tName\n"
        "100.0%\t2.500 s\t50\t50.000 ms\t50.000 ms\t9.000 ms\t60.000 ms\t7.000 μs\t",
        "Type  Time(%)  Time  Calls  Avg  Min  Max  Name\n  %  ms  ms  ms  ms\n"
        "GPU activities:  100.00  2500.000  50  50.00000  9.00e-03  60.00000  ",
        "Time(%)  Time  Calls  Avg  Min  Max  Name\n100.00%  2.5s  5e+01  50ms  9ms  60ms  ",
    ],
    ids=["nsys's window", "nvprof in one unit", "calls with an exponent"],
)
def test_other_places_for_the_units(tmp_path, text):
    [kernel] = check_text(tmp_path, text + SGEMM).log.runs[0].kernels
    assert (kernel.name, kernel.ms, kernel.calls) == (SGEMM, 2500, 50)


def test_shares_that_count_api_calls_are_refused(tmp_path):
    text = "Time (%)  Total Time (ns)  Instances  Avg (ns)  Category  Operation\n"
    text += f"80.0  800  2  400.0  CUDA_API  cudaMalloc\n20.0  200  2  100.0  CUDA_KERNEL  {SGEMM}\n"
    with pytest.raises(slowpath.SlowpathError, match="cuda_gpu_kern_sum"):
        check_text(tmp_path, text)


def test_another_report_ends_the_table_without_a_header(tmp_path):
    text = table(most=1, sgemm=40, eigen=60) + " ** CUDA Copies:\n20.0 8 2 4.0 4.0 4 4 [CUDA memset]\n"
    assert [op.name for op in check_text(tmp_path, text).ops] == [SGEMM]


def test_a_cut_name_can_show_the_type_and_not_the_cores(tmp_path):
    report = check_text(tmp_path, table(**{"sm80_xmma_fprop_implicit_gemm_f16f16_f1…": 100}))
    assert (switches(report)["mixed-float16"], report.tensor_core_share, report.findings) == ("yes", 0, [])


def blanked(text, *shares):
    for share in shares:
        assert share in text
        text = text.replace(share, "", 1)
    return text


def assert_as_if_printed(report):
    [run] = report.log.runs
    assert [(each.name, each.ms * 1e6, each.calls) for each in run.kernels] == list(map(approx, logs.KERNELS))
    assert [each.share for each in run.kernels] == approx([0.6, 0.25, 0.15])
    assert report.tensor_core_share == approx(0.6) and "blank" in " ".join(run.remarks)


@pytest.mark.parametrize("separator", ["  ", "\t", ",", ";", " | "])
@pytest.mark.parametrize(("groups", "mark"), [("", "."), (",", "."), (".", ","), (" ", ",")])
@pytest.mark.parametrize("columns", [{}, {"old": True}, {"grid": True}], ids=str)
@pytest.mark.parametrize("rows", [[1], [2], [1, 2, 3]], ids=str)
def test_a_blank_percentage_is_worked_out_from_the_time(tmp_path, separator, groups, mark, columns, rows):
    lines = logs.nsys_table(separator=separator, groups=groups, mark=mark, **columns).splitlines()
    for row in rows:
        lines[row] = re.sub(r'^"?\d+[.,]\d"?', "", lines[row])
    assert_as_if_printed(check_text(tmp_path, "\n".join(lines)))


@pytest.mark.parametrize("first_line", [0, 2])
@pytest.mark.parametrize("share", ["60.00%", "25.00%"])
def test_a_blank_percentage_in_nvprof(tmp_path, share, first_line):
    lines = blanked(logs.nvprof_table(), share).splitlines()
    assert_as_if_printed(check_text(tmp_path, "\n".join(lines[first_line:])))


def test_a_blank_percentage_in_an_excerpt_is_still_of_the_whole_run(tmp_path):
    report = check_text(tmp_path, blanked(table(2, tf32=40, sgemm=10, eigen=50), "40.0"))
    assert (report.tensor_core_share, report.log.runs[0].coverage) == approx((0.4, 0.5))


def test_a_sum_under_the_table_is_no_kernel(tmp_path):
    text = logs.nsys_table(separator=",") + ",3000000000,3750,800000.0,1,1,1,Total\n"
    report = check_text(tmp_path, text)
    assert len(report.ops) == 3 and "Line 5 was left out" in report.caveats[0]
