"""`fix` and `tune` on each model in a folder: python public_models.py FOLDER [NAME...]

They get no flags, but for a --shape where an input's rank is unknown.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import SLOWPATH, row, table

NOT_MODELS = (".md", ".tsv", ".txt", ".json")


def report_of(verb, model, output, *flags):
    start = time.monotonic()
    done = subprocess.run([*SLOWPATH, verb, model, "-o", output, "--json", *flags], capture_output=True)
    report = json.loads(done.stdout)
    if not flags and "rank" in (report["error"] or {}).get("message", ""):
        return report_of(verb, model, output, "--shape", "4,4")
    return report, time.monotonic() - start


def gain(report):
    return f"{report['speedup']['ratio']:.2f}x" if report["speedup"] else "none"


def main(models, scratch):
    table("Public models", "Model", "A call", "`fix`", "`tune`", "Its winner", "Error", "`tune` took")
    refused = []
    for model in models:
        tuned, seconds = report_of("tune", model, scratch / f"tuned-{model.name}")
        fixed, _ = report_of("fix", model, scratch / model.name)
        if tuned["error"]:
            outcome = "" if fixed["error"] else f" (`fix`, on its ops in isolation: {gain(fixed)})"
            refused.append(f"- `{model.name}`: {tuned['error']['message']}{outcome}")
            continue
        kept = ", ".join(each["name"] for each in fixed["rewrites"] if each["kept"])
        outputs = tuned["outputs"]
        row(
            f"`{model.name}`",
            f"{tuned['time']['ms']:.3g} ms",
            "failed" if fixed["error"] else gain(fixed) + (f" ({kept})" if kept else ""),
            gain(tuned),
            tuned["tuning"]["ranking"][0]["name"],
            f"{outputs['error']:.0e}" if outputs["verdict"] == "equal" else outputs["verdict"],
            f"{seconds:.0f} s",
        )
    print("\nThese do not run:\n", *refused, sep="\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    every = sorted(each for each in folder.iterdir() if each.suffix not in NOT_MODELS)
    with tempfile.TemporaryDirectory() as temporary:
        main([folder / name for name in sys.argv[2:]] or every, Path(temporary))
