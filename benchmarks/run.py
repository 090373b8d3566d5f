"""Prints the tables of docs/benchmarks.md: python run.py [PYTHON_OF_ANOTHER_TENSORFLOW...]"""

import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import SLOWPATH, build, direct, row, slowpath, table, watch

UPSAMPLERS = ["speech_unet", "vocoder", "image_decoder", "image_decoder_free_batch"]
MIXED = ["mlp", "cnn", "recurrent", "attention"]


def transposed_convolutions(scratch):
    folder, _ = build(sys.executable, UPSAMPLERS)
    table(
        "Transposed convolutions", "Model", "TRANSPOSE_CONV share", "`fix` reports", "Timed directly", "Error"
    )
    for name in UPSAMPLERS:
        model, fixed = folder / f"{name}.tflite", scratch / f"{name}.tflite"
        report = slowpath("fix", model, "-o", fixed).json
        share = sum(op["share"] for op in report["ops"] if op["type"] == "TRANSPOSE_CONV")
        claimed = f"{report['speedup']['ratio']:.2f}x" if report["speedup"] else "no gain"
        seen = direct(sys.executable, model, fixed).json
        row(f"`{name}`", f"{share:.0%}", claimed, f"{seen['ratio']:.2f}x", f"{seen['error']:.0e}")


def float32(scratch, stacks):
    table(
        "Cast to float32",
        "TensorFlow",
        "Model",
        "`cast` reports",
        "Speed of the twin",
        "Error against the twin",
    )
    for python in stacks:
        folder, version = build(python, MIXED)
        for name in MIXED:
            result = scratch / f"{name}-{version}"
            report = slowpath("cast", folder / name, "-o", result, "--python", python).json
            seen = direct(python, folder / f"{name}_twin", result).json
            row(
                version,
                f"`{name}`",
                f"{report['speedup']['ratio']:.1f}x",
                f"{seen['ratio']:.2f}",
                f"{seen['error']:.0e}",
            )


def xla(scratch):
    names = ["mobilenet_under_xla", "lstm_under_xla"]
    folder, _ = build(sys.executable, names)
    table("XLA", "Model", "XLA on, against off", "Blamed first", "`fix` keeps", "Timed directly")
    for name in names:
        compared = slowpath("compare", folder / name, "--switch", "xla").json
        fixed = slowpath("fix", folder / name, "-o", scratch / name).json
        ratio, blamed = compared["speedup"]["ratio"], compared["blame"][:1]
        row(
            f"`{name}`",
            f"{max(ratio, 1 / ratio):.2f}x {compared['speedup']['effect']}",
            "".join(f"{each['type']}, {each['share']:.0%}" for each in blamed),
            ", ".join(f"`{each['name']}`" for each in fixed["rewrites"] if each["kept"]) or "nothing",
            f"{direct(sys.executable, folder / name, scratch / name).json['ratio']:.2f}x",
        )


def time_to_answer(scratch, stacks):
    table("Time to answer", "Model", "Import, load, call once", "`check`", "`fix`")
    speech = build(sys.executable, UPSAMPLERS)[0] / "speech_unet.tflite"
    cases = [("`speech_unet`", sys.executable, speech)]
    for python in stacks:
        folder, version = build(python, MIXED)
        cases += [(f"`{name}`, TensorFlow {version}", python, folder / name) for name in ("mlp", "cnn")]
    for title, python, model in cases:
        bare = median(direct(python, model).seconds for _ in range(3))
        check = slowpath("check", model, "--python", python).seconds
        fix = slowpath("fix", model, "-o", scratch / "timed", "--force", "--python", python).seconds
        row(title, f"{bare:.1f} s", *(f"{each:.1f} s ({each / bare:.1f}x)" for each in (check, fix)))
    print(f"\n`slowpath --help` takes {median(watch(*SLOWPATH, '--help').seconds for _ in range(9)):.2f} s.")


def memory(scratch):
    columns = ("Model size", "Runtime, imported", "Runtime, after one call", "slowpath's largest process")
    table("Memory", "Command", *columns)
    model = build(sys.executable, UPSAMPLERS)[0] / "speech_unet.tflite"
    peaks = [
        watch(sys.executable, "-c", "import ai_edge_litert.interpreter, time; time.sleep(0.1)", memory=True),
        direct(sys.executable, model, memory=True),
        slowpath("fix", model, "-o", scratch / "watched.tflite", memory=True),
    ]
    size = model.stat().st_size / 2**20
    row(f"`fix {model.name}`", f"{size:.0f} MB", *(f"{each.peak_mb:.0f} MB" for each in peaks))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        pythons = [sys.executable, *sys.argv[1:]]
        transposed_convolutions(Path(temporary))
        float32(Path(temporary), pythons)
        xla(Path(temporary))
        time_to_answer(Path(temporary), pythons)
        memory(Path(temporary))
