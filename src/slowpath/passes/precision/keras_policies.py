"""Changing the types that a model's layers compute in, in its configuration."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from slowpath.formats.keras.config import (
    Config,
    is_op,
    layer_entries,
    members_of,
    name_of,
    names_in,
    objects_in,
    parts_of,
    policy_of,
    settings_of,
)
from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import GetWorker, Model
from slowpath.measure.verify.outputs import PRECISION_CHANGE
from slowpath.passes.base import Pass, by_format, computes_in
from slowpath.results.errors import Reason, Refusal

FROM_16_BITS = {
    **dict.fromkeys(["float16", "bfloat16", "half", "mixed_float16", "mixed_bfloat16"], "float32"),
    **dict.fromkeys(["DT_HALF", "DT_BFLOAT16"], "DT_FLOAT"),
}
FROM_64_BITS = {"float64": "float32", "double": "float32", "DT_DOUBLE": "DT_FLOAT"}
TYPE_KEYS = ("dtype", "type", "serialized", "policy")
# These see raw data, which can be far outside the range of float16.
NEVER_MIXED = ("InputLayer", "Normalization", "Rescaling", "Discretization")


def to_mixed_policy(policy: str) -> Pass:
    def write(model: KerasModel, path: Path, get_worker: GetWorker) -> Model:
        config = mixed(model.config, policy)
        names = dict.fromkeys(["float32", "float64", "mixed_float16", "mixed_bfloat16"], policy)
        if retyped(config, FROM_16_BITS) == config and not model.has_unlisted(names):
            raise Refusal(
                Reason.USER_CODE,
                "Each of its layers gives an output, and so stays float32."
                if members_of(config) or parts_of(config)
                else "Its own code makes its layers, so the file does not hold their types.",
            )
        edit = Edit(config, names, loss_scaling=model.loss_scaling(policy == "mixed_float16"))
        return model.edited(edit, path, get_worker)

    in_source = (
        f"Call keras.mixed_precision.set_global_policy('{policy}') before building it, "
        "and give its last layer dtype='float32'."
    )
    name = f"cast-to-{policy.replace('_', '-')}"
    tradeoffs = computes_in(policy.removeprefix("mixed_"))
    return Pass(name, PRECISION_CHANGE, by_format({KerasModel: write}), (), tradeoffs, in_source=in_source)


def retyped(value: Any, names: Mapping[str, str], is_type: bool = False) -> Any:
    """Only strings under a key that holds a type change: a layer or a word may be called 'float16' too."""
    if isinstance(value, list):
        return [retyped(item, names, is_type) for item in value]
    if not isinstance(value, dict):
        return names.get(value, value) if is_type and isinstance(value, str) else value
    return {
        key: retyped(item, names, is_type or key.lower().endswith(TYPE_KEYS)) for key, item in value.items()
    }


def mixed(original: Config, policy: str) -> Config:
    """Every layer under `policy`, but for those that give the outputs."""
    config: Config = retyped(copy.deepcopy(original), FROM_16_BITS | FROM_64_BITS)
    for entry in objects_in(config):
        if "Policy" in entry["class_name"]:
            entry.pop("shared_object_id", None)  # layers that shared one policy may no longer
    last = next(reversed(parts_of(config)), config)  # a subclassed model casts its inputs, so it is mixed too
    kept = {id(entry) for entry in _output_entries(last)}
    for entry in [config, *layer_entries(config)]:
        takes_one = (
            {"dtype", "trainable"} & set(settings_of(entry)) if not members_of(entry) else policy_of(entry)
        )
        is_exempt = id(entry) in kept or is_op(entry) or entry["class_name"] in NEVER_MIXED
        if takes_one and not is_exempt and policy_of(entry) in (None, "float32"):
            settings_of(entry)["dtype"] = policy
    return config


def _output_entries(entry: Config) -> Iterator[Config]:
    yield entry
    members = {name_of(each): each for each in members_of(entry)}
    if not members:
        yield from layer_entries(entry)
        return
    pending = names_in(settings_of(entry).get("output_layers"), members) or list(members)[-1:]
    seen = set()
    while pending:
        name = pending.pop()
        if name not in seen:
            seen.add(name)
            yield from _output_entries(members[name])
            if is_op(members[name]):
                pending += names_in(members[name].get("inbound_nodes"), members)
