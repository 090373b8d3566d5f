"""The runtimes that slowpath knows."""

from __future__ import annotations

from difflib import get_close_matches

from slowpath.backends.base import Backend
from slowpath.backends.litert.backend import LITERT
from slowpath.backends.onnxruntime.backend import ONNXRUNTIME
from slowpath.backends.openvino.backend import OPENVINO
from slowpath.backends.plans import SwitchKind
from slowpath.backends.tensorflow.backend import TENSORFLOW
from slowpath.formats.model import Model
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import listed

BACKENDS = {each.name: each for each in (TENSORFLOW, LITERT, OPENVINO, ONNXRUNTIME)}
ANY = "any"


def backend_of(model: Model) -> Backend:
    return BACKENDS[model.runtime]


def runtimes_named(runtime: str | None) -> list[Backend]:
    """Those that --runtime lets win. Without it, they are all but the optional ones."""
    if runtime not in (None, ANY, *BACKENDS):
        raise SlowpathError(
            f"There is no runtime called {runtime!r}.", f"Use {', '.join(BACKENDS)} or {ANY}."
        )
    return [each for each in BACKENDS.values() if runtime in (ANY, each.name) or not (runtime or each.routes)]


def find_switch(name: str, model: Model) -> tuple[str, SwitchKind]:
    """With the switch's own name, once it is known to suit the model."""
    key, own = name.lower().replace("_", "-"), backend_of(model).switches
    if key in own:
        return key, own[key]
    takers = {switch: each.takes for each in BACKENDS.values() for switch in each.switches}
    if key in takers:
        raise SlowpathError(
            f"The switch {key} needs {takers[key]}.", f"This model's switches are {listed(own, most=99)}."
        )
    near = get_close_matches(key, takers, n=1)
    hint = f"Did you mean {near[0]}?" if near else f"The switches are {listed(takers, most=99)}."
    raise SlowpathError(f"There is no switch called {name!r}.", hint)
