"""Loading .keras and .h5 files."""

from __future__ import annotations

import contextlib
import inspect
import re
import traceback
from typing import Any

from ..protocol import CustomObjectsFailed, CustomObjectsMissing
from .library import custom_objects_in, import_keras, innermost_cause

UNKNOWN_OBJECT = re.compile(
    r"(?:Unknown [\w ]+:|Could not locate (?:class|function)|Could not interpret [\w ]+ identifier:)"
    r" '?([\w>]+)"
)


def load_file(file: dict[str, Any]) -> tuple[Any, str | None]:
    """The model, and why its compile settings were not loaded, if they were not."""
    keras, objects = import_keras(file["major"]), {}
    if file["custom_objects"]:
        try:
            objects = custom_objects_in(file["custom_objects"], keras)
        except (Exception, SystemExit) as error:
            raise CustomObjectsFailed(f"{type(error).__name__}: {error}") from error
    try:
        return _load(keras, file, objects, with_compile=True), None
    except Exception as error:
        traceback.print_exc()
        unknown = UNKNOWN_OBJECT.findall(str(error))
        why = f"{unknown[-1]} is unknown" if unknown else str(error).strip().splitlines()[-1][:160]
    try:
        return _load(keras, file, objects, with_compile=False), why
    except Exception as error:
        known = {*objects, *(name.rpartition(">")[2] for name in keras.utils.get_custom_objects())}
        missing = [name for name in file["custom_classes"] if name not in known]
        missing = missing or UNKNOWN_OBJECT.findall(str(error))[-1:]
        if missing:
            raise CustomObjectsMissing(" ".join(missing)) from error
        raise ValueError(innermost_cause(error)) from error


def _load(keras: Any, file: dict[str, Any], objects: dict[str, Any], with_compile: bool) -> Any:
    load, options = keras.models.load_model, {}
    if file["trust"] and "safe_mode" in inspect.signature(load).parameters:
        options["safe_mode"] = False
        with contextlib.suppress(AttributeError):  # layers inside an .h5 look only at the global switch
            keras.config.enable_unsafe_deserialization()
    return load(file["path"], custom_objects=objects, compile=with_compile, **options)
