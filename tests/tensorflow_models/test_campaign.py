"""A seeded slice of benchmarks/campaign: models of every family, and every planted error."""

import subprocess
import sys
from pathlib import Path

RUN = Path(__file__).parents[2] / "benchmarks/campaign/run.py"


def rows(output, title):
    """A Markdown table's rows by name, without the total."""
    lines = output.split(f"### {title}\n\n")[1].split("\n\n")[0].splitlines()
    (_, *columns), _, *body, _ = (line.strip("| ").split(" | ") for line in lines)
    return {name: dict(zip(columns, map(int, cells), strict=True)) for name, *cells in body}


def test_no_wrong_result_is_accepted_and_every_planted_error_is_caught():
    command = [sys.executable, RUN, "--models", "22", "--planted", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout.partition("###")[0] + done.stderr

    families, errors = rows(done.stdout, "Results by family"), rows(done.stdout, "Planted errors")
    assert len(families) == 8 and all(each["Accepted"] and not each["Wrong"] for each in families.values())
    assert len(errors) >= 10 and all(each["Caught"] == each["Tried"] == 1 for each in errors.values())
    honest = rows(done.stdout, "Honest results that were rejected").values()
    assert not any(each["Exact different"] for each in honest), done.stdout
