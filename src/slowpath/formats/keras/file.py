"""What .keras and .h5 files have in common."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import asdict
from pathlib import Path
from typing import Any

from slowpath.formats.keras.config import (
    Config,
    custom_classes,
    inputs_of,
    members_of,
    settings_of,
    stored_code,
    stored_layers,
)
from slowpath.formats.keras.model import Edit, KerasModel
from slowpath.formats.model import GetWorker
from slowpath.formats.output import link_or_copy
from slowpath.results import limits
from slowpath.results.errors import CannotRun, Reason, Refusal, Rejected, SlowpathError
from slowpath.results.wording import release_of


def damaged(path: Path) -> SlowpathError:
    return SlowpathError(f"{path} is not a whole Keras model.", "Save or download it again.")


def _is_sound(entry: Config) -> bool:
    """As far as the rules read it. A layer of the user's own may keep anything under these names."""
    counts = [settings_of(entry).get(name, 1) for name in ("filters", "groups")]
    is_convolution = entry["class_name"] in ("Conv1D", "Conv2D", "Conv3D")
    return isinstance(entry["class_name"], str) and (
        not is_convolution or all(isinstance(n, int) for n in counts)
    )


def _check_layers(config: Config, path: Path) -> None:
    level, layers, depth = [config], 0, 0
    while level := [member for entry in level for member in members_of(entry)]:
        if not all(map(_is_sound, level)):
            raise damaged(path)
        layers, depth = layers + len(level), depth + 1
        limits.NODES.check(layers, path)
        limits.NESTING.check(depth, path)


class KerasFile(KerasModel):
    """`stored` is all else in the file that Keras builds objects from."""

    def __init__(
        self, path: Path, config: Config, version: str, jit_compile: bool, stored: Any = None
    ) -> None:
        self.config, self.keras_version = config, version
        major = (release_of(version) or (2,))[0]
        self.keras, self._is_too_old = max(major, 2), major < 2
        if not (isinstance(config, dict) and isinstance(config.get("class_name"), str)):
            raise damaged(path)
        try:
            _check_layers(config, path)
            super().__init__(path, stored_layers(config), inputs_of(config), jit_compile)
            self._code, self._custom = stored_code([config, stored]), custom_classes(config)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise damaged(path) from None
        self._runnable = path.absolute()

    @property
    def side_effects(self) -> list[str]:
        if self._is_too_old:
            return []  # it is never loaded, so --trust would be no help
        return [*self._code, *(self.traced.side_effects if self.traced else [])]

    def opened(self, get_worker: GetWorker, spare_path: Path) -> KerasModel:
        self._refuse_if_too_old()
        return super().opened(get_worker, spare_path)

    def _refuse_if_too_old(self) -> None:
        if self._is_too_old:
            raise CannotRun(
                f"{self.path} was saved by Keras {self.keras_version}, which no TensorFlow since 2.0 loads.",
                "Load it with Keras 2.2, which converts the old layers, and save it again.",
            )

    @property
    def origin(self) -> dict[str, Any]:
        return {
            "path": str(self._runnable),
            "major": self.keras,
            "custom_objects": self.use.custom_objects,
            "custom_classes": self._custom,
            "trust": self.use.trust,
            "inputs": self._inputs,
        }

    def _link(self, spare_path: Path) -> None:
        if self._runnable.suffix != self.suffix:  # Keras picks its loader by the suffix
            self._runnable = spare_path.with_suffix(self.suffix)
            link_or_copy(self.path, self._runnable)

    def edited(self, edit: Edit, path: Path, get_worker: GetWorker) -> KerasModel:
        self._refuse_if_too_old()
        weights = self.path
        if edit.swaps:
            if why := self.facts.get("uncompiled"):
                raise Refusal(
                    Reason.USER_CODE,
                    f"Its optimizer would be lost, as {why}. Supply that with --custom-objects.",
                )
            weights = path.with_name(f"swapped-{path.name}")
            request = {"origin": self.origin, "edit": asdict(edit), "path": str(weights)}
            try:
                get_worker().job("keras.swaps", "save_swapped", "swapping layers", **request)
            except Rejected as error:
                raise Refusal(Reason.RUNTIME_FAILED, error.message) from None
        self._write(edit, weights, path)
        result = self._reread(path)
        result.use = self.use
        return result

    @abstractmethod
    def _write(self, edit: Edit, weights: Path, path: Path) -> None:
        """This file with the edit, and with the arrays of the file `weights`."""

    @abstractmethod
    def _reread(self, path: Path) -> KerasFile: ...
