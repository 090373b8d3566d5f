"""Writing a load.py without a race, and using it."""

import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import slowpath


def predict_for(model, folder, **options):
    """With no budget the winner is the original. Threads are left alone, as TensorFlow may be running."""
    slowpath.tune(model, folder, budget=0.001, runs=1, **options)
    return runpy.run_path(str(folder / "load.py"))["predict"]


def from_threads(predict, calls):
    """Each call's one output. Python switches threads as often as it can, so that a race shows."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            return [y for outputs in pool.map(predict, calls) for y in outputs.values()]
    finally:
        sys.setswitchinterval(before)
