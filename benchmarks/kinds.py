"""Each kind of slowdown, found and fixed, and healthy models left alone: python kinds.py [FOLDER [CASE...]]

FOLDER is laid out as kind_workloads.py does it, which builds the default one.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from apart import time_apart
from harness import HERE, row, slowpath, table, watch


def model_in(case, stem):
    return next(case.glob(f"{stem}.*"), None) or next(case.glob(stem), None)


def fixed(model, case, scratch):
    settings = json.loads((case / "case.json").read_text())
    is_slow = model.stem == "slow"
    flags = ["--inputs", case / "x.npy"]
    flags += ["--allow", settings["rule"]] if is_slow and settings.get("allow") else []
    flags += ["--threads", settings["threads"]] if is_slow and "threads" in settings else []
    output = scratch / f"{case.name}-{model.name}"
    return slowpath("fix", model, "-o", output, *flags).json, output


def names(items, key):
    return ", ".join(f"`{name}`" for name in dict.fromkeys(each[key] for each in items)) or "nothing"


def kept(report):
    return [each for each in report["rewrites"] if each["kept"]]


def slow_row(case, scratch):
    slow, twin = model_in(case, "slow"), model_in(case, "fast")
    report, output = fixed(slow, case, scratch)
    ms = time_apart([slow, *([output] if kept(report) else []), *filter(None, [twin])], case / "x.npy")
    row(
        f"`{case.name}`",
        f"{ms[slow] / ms[twin]:.1f}x" if twin else "",
        names(report["findings"], "rule"),
        names(kept(report), "name"),
        f"{ms[slow] / ms[output]:.1f}x" if output in ms else "",
        f"{ms[twin] / ms[output]:.2f}" if twin and output in ms else "",
    )


def healthy_row(model, case, scratch):
    """Returns whether it got a finding that no rewrite backs."""
    report, output = fixed(model, case, scratch)
    is_rewritten = any(each["rule"] != "slow-first-call" for each in kept(report))
    ms = time_apart([model, output], case / "x.npy") if is_rewritten else None
    gain = f"{ms[model] / ms[output]:.2f}x" if ms else "same graph"
    row(f"`{case.name}/{model.stem}`", names(report["findings"], "rule"), names(kept(report), "name"), gain)
    gains = [each for each in report["rewrites"] if (each["speedup"] or {}).get("effect") == "faster"]
    backed = {each["rule"] for each in [*gains, *kept(report)]}
    return any(each["rule"] not in backed for each in report["findings"])


def main(cases, scratch):
    settings = {case: json.loads((case / "case.json").read_text()) for case in cases}

    def variables(case):
        return mock.patch.dict(os.environ, settings[case].get("variables", {}))

    table("Slow models", "Case", "Slower than its twin", "Finds", "Keeps", "Gain", "Speed of the twin")
    for case in (each for each in cases if settings[each].get("rule")):
        with variables(case):
            slow_row(case, scratch)
    table("Healthy models and fast twins", "Model", "Finds", "Keeps", "Gain")
    unbacked = []
    for case in cases:
        for stem in ["fast"] if settings[case].get("rule") else ["slow", "fast"]:
            if model := model_in(case, stem):
                with variables(case):
                    unbacked.append(healthy_row(model, case, scratch))
    print(f"\n{sum(unbacked)} of {len(unbacked)} have a finding that no rewrite backs with a gain.")


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else HERE.parent / "build/kinds"
    if not sys.argv[1:]:
        watch(sys.executable, HERE / "kind_workloads.py", folder)
    every = sorted(each.parent for each in folder.glob("*/case.json"))
    with tempfile.TemporaryDirectory() as temporary:
        main([folder / name for name in sys.argv[2:]] or every, Path(temporary))
