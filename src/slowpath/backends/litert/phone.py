"""The commands that profile a .tflite on an Android phone."""

from __future__ import annotations

import re
import shlex

from slowpath.job import Job

FOLDER = "/data/local/tmp"


def how_to_profile(job: Job) -> str:
    needs_flex = any(op.type.startswith("Flex") for op in job.graph.ops)
    tool = "benchmark_model_plus_flex" if needs_flex else "benchmark_model"
    # The phone's shell reads the line again, so the name there has nothing that needs quoting.
    remote = f"{FOLDER}/{re.sub(r'[^A-Za-z0-9_.-]', '_', job.model.path.name)}"
    flags = [f"--graph={remote}", "--enable_op_profiling=true"]
    flags += [f"--num_threads={job.options.threads}"] if job.options.threads else []
    model, is_packed = shlex.quote(job.report.input), job.model.stored_in != job.model.path
    file = shlex.quote(job.model.path.name if is_packed else str(job.model.path))
    first = ", once it is unpacked" if is_packed else ""
    return (
        f"To profile it on a phone that has TFLite's {tool} in {FOLDER}{first}:\n"
        f"  adb push {file} {remote}\n"
        f"  adb shell {FOLDER}/{tool} {' '.join(flags)} 2>&1 | slowpath check {model} --trace -"
    )
