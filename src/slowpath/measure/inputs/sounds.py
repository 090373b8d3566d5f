"""WAV files as windows of an input's length."""

from __future__ import annotations

import struct
import warnings
from math import prod
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from slowpath.graph.view import Array, Shape, Tensor, is_float
from slowpath.measure.inputs.dataset import Dataset, described, evenly, rows_to_keep
from slowpath.measure.inputs.folders import Files, Unreadable
from slowpath.measure.inputs.value_range import Range, range_held, range_text, scaled
from slowpath.results import limits
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import count, listed

FULL_SCALE = (-1.0, 1.0)
MOST_CHANNELS = 2
LONGEST_SECONDS = 10  # of a window that the model leaves open


def read_sounds(files: Files, name: str, tensor: Tensor, wanted: Range | None, batch: int) -> Dataset:
    shape, axis = _window_in(name, tensor)
    channels = prod(size or 1 for at, size in enumerate(shape) if at != axis)
    rate, first = files.first(_decoded)
    length = shape[axis] or min(len(first), LONGEST_SECONDS * rate)
    is_pcm = not (is_float(tensor.dtype) or tensor.quantization)
    ends = wanted or (_pcm_range(tensor) if is_pcm else FULL_SCALE)
    most = rows_to_keep(4 * length * channels, batch, files.root)
    share = -(-most // min(len(files.paths), most, limits.SAMPLED_FILES))
    lengths: list[int] = []
    rates, layouts = set(), set()

    def read(path: Path) -> Array:
        own_rate, sound = _decoded(path)
        rates.add(own_rate)
        layouts.add(sound.shape[1])
        if sound.shape[1] != channels:
            sound = np.repeat(sound.mean(1, keepdims=True), channels, 1)
        if own_rate != rate:
            from scipy.signal import resample_poly  # slow to import

            sound = resample_poly(sound, rate, own_rate)
        lengths.append(len(sound))
        sound = np.pad(sound, [(0, max(length - len(sound), 0)), (0, 0)])
        starts = evenly(range(0, len(sound) - length + 1, length), share)
        return np.stack([sound[start : start + length] for start in starts])

    windows = np.concatenate(list(files.sample(read, most, batch)))
    others = [size or 1 for at, size in enumerate(shape) if at != axis]
    windows = np.moveaxis(windows.reshape(len(windows), length, *others), 1, axis + 1)
    # Sound is often far below full scale, so a quantized input need not hold all of it.
    is_real = tensor.quantization is not None
    rows = scaled(windows, FULL_SCALE, ends, name, Tensor(name, "float32", None) if is_real else tensor)

    said = [
        f"Input {name} got {count(len(rows), 'window')} of {length:,} samples from "
        f"{count(len(lengths), files.kind)}, at {rate:,} Hz with full scale as {range_text(ends)}. "
        "The model does not say what rate it wants: resample the files if it is another."
    ]
    if shape[axis] is None:
        said.append(
            f"A window is as long as the first file, up to {LONGEST_SECONDS} s; --shape sets another."
        )
    if rates := rates - {rate}:
        said.append(
            f"Files at {listed(f'{each:,}' for each in sorted(rates))} Hz were resampled to {rate:,}."
        )
    if layouts != {channels}:
        said.append(f"Files were mixed to {'mono' if channels == 1 else 'two equal channels'} where needed.")
    if short := sum(each < length for each in lengths):
        said.append(f"Silence was added to {count(short, 'file')} shorter than a window.")
    return Dataset({name: rows}, sum(max(each // length, 1) for each in lengths), True, tuple(said))


def _window_in(name: str, tensor: Tensor) -> tuple[Shape, int]:
    """The shape of one example, and its axis of time. Any other axis is for channels."""
    whole = tensor.shape or ()
    for shape in (whole[1:], whole):
        long = [at for at, size in enumerate(shape) if size is None or size > MOST_CHANNELS]
        if (
            len(long) == 1
            and prod(size or 1 for at, size in enumerate(shape) if at != long[0]) <= MOST_CHANNELS
        ):
            return shape, long[0]
    raise SlowpathError(
        f"WAV files do not fit the model's input, {described({name: tensor})}.",
        "They go to one axis of samples, in one or two channels. If the model leaves its shape open, give "
        "--shape; if it takes features such as a spectrogram, save those as a .npy.",
    )


def _pcm_range(tensor: Tensor) -> Range:
    """An input wider than 16 bits is taken to hold 16-bit sound."""
    low, high = range_held(tensor)
    return (low, high + 1) if high < 2**15 else (-(2.0**15), 2.0**15)


def _decoded(path: Path) -> tuple[int, Array]:
    """The rate, and samples by channels with full scale as 1."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the chunks that editors add
            rate, sound = wavfile.read(path)
    except (ValueError, EOFError, struct.error, ZeroDivisionError, UnboundLocalError, TypeError) as error:
        raise Unreadable(f"not a whole WAV file of PCM or floats: {str(error)[:60].strip()}") from None
    if not (sound.size and rate):
        raise Unreadable("no sound in it")
    full = 1 if sound.dtype.kind == "f" else 2 ** (8 * sound.itemsize - 1)
    middle = full if sound.dtype.kind == "u" else 0
    return rate, ((sound.astype(np.float32) - middle) / np.float32(full)).reshape(len(sound), -1)
