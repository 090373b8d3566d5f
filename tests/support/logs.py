"""Logs as the tools print them, made from figures that a test chooses."""

import slowpath

OPS = [  # type, name, milliseconds
    ("CONV_2D", "[stem/conv]:0", 300.0),
    ("TRANSPOSE_CONV", "[head/up_a]:1", 1250.0),
    ("TRANSPOSE_CONV", "[head/up_b]:2", 400.0),
    ("ADD", "[head/sum]:3", 50.0),
]
START_UP = [("ModifyGraphWithDelegate", "ModifyGraphWithDelegate/0", 9000.0)]
KERNELS = [  # name, nanoseconds, launches
    ("ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_stages_64x3_nn", 1_800_000_000, 1200),
    ("void cudnn::ops::nchwToNhwcKernel<__half, __half, float, true>(int, __half*)", 750_000_000, 2400),
    ("void tensorflow::functor::ApplyAdamKernel<float>(int, float*, float*)", 450_000_000, 150),
]


def check_text(folder, text, name="pasted.log", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return slowpath.check(folder / name, **options)


def switches(report):
    return {switch.name: switch.engaged for switch in report.switches}


def rules(findings):
    return [finding.rule for finding in findings]


def _table(title, header, rows, csv):
    if csv:
        lines = [", ".join(cell.replace("avg ms", "avg_ms") for cell in header), *map(", ".join, rows)]
    else:
        lines = ["".join(f"\t{cell:>10}" for cell in row) for row in ([f"[{h}]" for h in header], *rows)]
    return "\n".join([f"{'=' * 30} {title} {'=' * 30}", *lines, "", ""])


def node_table(ops=OPS, title="Run Order", most=None, start=False, called=True, csv=False):
    whole, so_far, rows = sum(op[2] for op in ops), 0, []
    for kind, name, ms in ops if title == "Run Order" else sorted(ops, key=lambda op: -op[2])[:most]:
        times = [f"{value:.3f}" for value in [so_far] * start + [ms * 1.1, ms]]
        so_far += ms
        shares = [f"{ms / whole:.3%}", f"{so_far / whole:.3%}"]
        rows.append(
            [kind, *times, *shares, "0.000", *["1"] * called, name.replace(",", "\t" if csv else ",")]
        )
    header = ["node type", *["start"] * start, "first", "avg ms", "%", "cdf%", "mem KB"]
    return _table(title, [*header, *["times called"] * called, "Name"], rows, csv)


def summary_table(ops=OPS, csv=False):
    whole, so_far, rows = sum(op[2] for op in ops), 0, []
    for kind in dict.fromkeys(op[0] for op in ops):
        times = [op[2] for op in ops if op[0] == kind]
        so_far += sum(times)
        shares = [f"{sum(times) / whole:.3%}", f"{so_far / whole:.3%}"]
        rows.append([kind, str(len(times)), f"{sum(times):.3f}", *shares, "0.000", str(len(times))])
    header = ["Node type", "count", "avg ms", "avg %", "cdf %", "mem KB", "times called"]
    return _table("Summary by node type", header, rows, csv)


def statistics(ms, calls=60):
    us = round(ms * 1e3)
    extremes = f"min={us * 9 // 10} max={us * 11 // 10}"
    return f"count={calls} first={us} curr={us} {extremes} avg={us:g} std={us // 100}"


def op_profile(ops=OPS, csv=False, **columns):
    tables = [
        node_table(ops, title, 10, csv=csv, **columns) for title in ("Run Order", "Top by Computation Time")
    ]
    totals = f"Timings (microseconds): {statistics(sum(op[2] for op in ops))}\nMemory (bytes): count=0\n"
    return "".join([*tables, f"Number of nodes executed: {len(ops)}\n", summary_table(ops, csv), totals])


def benchmark_log(ops=OPS, **form):
    ms = sum(op[2] for op in ops)
    return (
        "STARTING!\nNum threads: [2]\nGraph: [net.tflite]\n"
        f"Running benchmark for at least 1 iterations and at least 0.5 seconds\n{statistics(ms * 3, 4)}\n"
        f"Running benchmark for at least 60 iterations and at least 1 seconds\n{statistics(ms)}\n"
        f"Inference timings in us: Init: 7, First inference: {round(ms * 5e3)}, Warmup (avg): {ms * 3e3:g}, "
        f"Inference (avg): {ms * 1e3:g}\n"
        f"Profiling Info for Benchmark Initialization:\n{op_profile(START_UP, **form)}\n"
        f"Operator-wise Profiling Info for Regular Benchmark Runs:\n{op_profile(ops, **form)}"
    )


def nsys_table(kernels=KERNELS, most=None, separator="  ", old=False, grid=False, groups="", mark="."):
    def figure(value, digits=0):
        return f"{value:,.{digits}f}".translate({ord(","): groups, ord("."): mark})

    header = ["Time (%)", "Total Time (ns)", "Instances", "Avg (ns)", "Med (ns)", "Min (ns)", "Max (ns)"]
    if old:
        header = ["Time(%)", "Total Time", "Instances", "Average", "Minimum", "Maximum"]
    rows, whole = [[*header, *["GridXYZ", "BlockXYZ"] * grid, "Name"]], sum(each[1] for each in kernels)
    for name, ns, calls in kernels[:most]:
        mean = ns / calls
        spread = [*[figure(mean, 1)] * (1 if old else 2), figure(mean * 0.9), figure(mean * 1.1)]
        sizes = ["1024  128    1", " 256    1    1"] * grid
        rows.append([figure(100 * ns / whole, 1), figure(ns), figure(calls), *spread, *sizes, name])
    if separator.strip():
        rows = [[f'"{cell}"' if separator in cell else cell for cell in row] for row in rows]
    return "".join(separator.join(row) + "\n" for row in rows)


def with_unit(ns):
    unit, size = next(each for each in (("s", 1e9), ("ms", 1e6), ("us", 1e3), ("ns", 1)) if ns >= each[1])
    return f"{ns / size:.3f}{unit}"


def nvprof_table(kernels=KERNELS):
    whole = sum(each[1] for each in kernels)
    lines = ["==77== Profiling result:", "     Type  Time(%)      Time  Calls   Avg   Min   Max  Name"]
    for number, (name, ns, calls) in enumerate(kernels):
        kind, each = "" if number else "GPU activities:", with_unit(ns / calls)
        lines.append(f"{kind:>16} {ns / whole:.2%} {with_unit(ns)} {calls} {each} 900ns {each}  {name}")
    lines.append("      API calls:   99.00%  4.00000s  3750  1.0666ms  2.0us  9.0ms  cudaLaunchKernel")
    return "\n".join(
        [*lines, "                    1.00%  40.404ms  3  13.468ms  2.0us  20.0ms  cudaFree", ""]
    )


BARS = {
    "keras 2": "{n}/{n} [==============================] - {s}s {step}/step - loss: 0.52",
    "keras 2, quiet": "{n}/{n} - {s}s - loss: 0.52 - {s}s/epoch - {step}/step",
    "keras 3": "{n}/{n} ━━━━━━━━━━━━━━━━━━━━ {s}s {step}/step - loss: 0.52",
    "keras 3, quiet": "{n}/{n} - {s}s - {step}/step - loss: 0.52",
}


def fit_log(milliseconds=(90, 40, 41, 40), steps=250, style="keras 3"):
    return "".join(
        f"Epoch {epoch}/{len(milliseconds)}\n"
        + BARS[style].format(n=steps, s=round(ms * steps / 1e3), step=f"{ms:.0f}ms")
        + "\n"
        for epoch, ms in enumerate(milliseconds, 1)
    )


def ruy_tree(kernel="Standard Cpp", path="0x1"):
    return (
        "Profile (2 threads):\n\nThread 7f01 (40 samples)\n\n"
        "* 100.00% TrMulTask\n  * 100.00% Kernel (worker only)\n\n"
        "Thread 7f00 (9000 samples)\n\n* 70.00% Conv\n"
        f"  * 69.00% TrMul (Path={path}, max_num_threads=2, is_prepacked=(0,0))\n"
        f"    * 60.50% Kernel ({kernel})\n    * 8.50% Pack (generic)\n"
        f"* 30.00% FullyConnected\n  * 20.00% Kernel ({kernel})\n"
    )


def console(*messages):
    return "".join(f"2031-04-05 06:07:08.901234: W somewhere/file.cc:12] {each}\n" for each in messages)
