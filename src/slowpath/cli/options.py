"""The flags that commands share, declared once."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

Model = Annotated[str, Argument(metavar="MODEL", help="A SavedModel, GraphDef, .tflite, .keras or .h5.")]
Output = Annotated[str, Option("-o", "--output", metavar="OUT", help="Where to write the new model.")]
Repro = Annotated[str | None, Option(metavar="DIR", help="Write a script and a report for a bug tracker.")]
Force = Annotated[bool, Option("--force", help="Replace the output if it exists.")]
Python = Annotated[
    str | None,
    Option(
        metavar="INTERPRETER", help="Measure in this environment (Python 3.7 or later); it needs no slowpath."
    ),
]
Device = Annotated[str | None, Option(metavar="cpu|gpu", help="Default: what the runtime picks.")]
Threads = Annotated[int | None, Option(metavar="N", help="Default: what the runtime picks.")]
Signature = Annotated[str | None, Option(metavar="NAME", help="Default: serving_default, or the first.")]
Shape = Annotated[
    list[str] | None, Option(metavar="[NAME=]8,128", help="The shape of an input. Repeat it for several.")
]
Inputs = Annotated[str | None, Option(metavar="FILE", help="Real inputs: .npy, .npz or TFRecord.")]
Ignore = Annotated[list[str] | None, Option(metavar="RULE", help="Skip a rule.")]
Allow = Annotated[list[str] | None, Option(metavar="RULE", help="Accept what this rule's rewrite gives up.")]
Budget = Annotated[float | None, Option(metavar="SECONDS", help="How long to spend measuring. Default: 30.")]
Runs = Annotated[int | None, Option(metavar="N", help="Time exactly this many calls of each model.")]
Tolerance = Annotated[
    float | None,
    Option(metavar="X", help="Relative L2 error allowed. Default: 1e-4, or 2e-2 for a change of precision."),
]
Trust = Annotated[bool, Option("--trust", help="Run a model that writes files or calls Python.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line, and nothing else.")]
Html = Annotated[str | None, Option(metavar="FILE", help="Also write the report as one HTML page.")]
ExitZero = Annotated[bool, Option("--exit-zero", help="Exit with 0 where bad news would give 1.")]
Verbose = Annotated[bool, Option("-v", "--verbose", help="Show the runtime's own output.")]
Train = Annotated[bool, Option("--train", help="Measure a Keras model's training step, in place of a call.")]
CustomObjects = Annotated[
    str | None, Option(metavar="FILE.py", help="Defines or imports a Keras model's custom layers and losses.")
]
Target = Annotated[
    str | None, Option(metavar="DEVICE", help="Predict for a GPU, a CPU class, or a file from `env --json`.")
]
