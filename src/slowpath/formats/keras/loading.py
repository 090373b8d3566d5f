"""Why Keras did not load or trace a model, and what to do about it."""

from __future__ import annotations

from slowpath.results.errors import CannotLoad, Rejected, SlowpathError
from slowpath.results.wording import listed
from slowpath.worker.protocol import CustomObjectsFailed, CustomObjectsMissing, KerasMissing


def explained(error: Rejected, custom_objects: str | None, is_training: bool, is_live: bool) -> SlowpathError:
    if error.kind == CustomObjectsFailed.__name__:
        return SlowpathError(f"{custom_objects} could not be run: {error.cause}.", "Check --custom-objects.")
    if error.kind == CustomObjectsMissing.__name__:
        need = f"needs the custom object {listed(error.cause.split(), most=8)}, which Keras does not have"
        next_step = "Give --custom-objects FILE.py, a file that defines or imports it."
        if custom_objects:
            next_step = f"Define or import it in {custom_objects}."
        return CannotLoad(f"The model {need}.", next_step, f"it {need}")
    if error.kind == KerasMissing.__name__:
        need = f"needs Keras {error.cause}, which the measuring environment does not have"
        remedy = "tf-keras" if error.cause == "2" else "TensorFlow 2.16 or later"
        next_step = f"Install {remedy} there, or give --python an environment that has it."
        return CannotLoad(f"The model {need}.", next_step, f"it {need}")
    if is_live:
        message = f"The model's {'training step' if is_training else 'call'} cannot be traced: {error.cause}."
        next_step = "It has to work inside a tf.function; verbose=True shows the whole error."
    else:
        message = f"Keras cannot load {'or train ' if is_training else 'or call '}the model: {error.cause}."
        next_step = "Give --python the environment that it works in, or add -v to see the whole error."
    return CannotLoad(message, next_step, error.cause)
