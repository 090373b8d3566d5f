"""Image files as an input's pixels."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from slowpath.graph.view import Array, Shape, Tensor, is_float
from slowpath.measure.inputs.dataset import Dataset, described, rows_to_keep
from slowpath.measure.inputs.folders import Files, Unreadable
from slowpath.measure.inputs.value_range import Range, range_held, range_text, scaled
from slowpath.results.errors import SlowpathError
from slowpath.results.wording import count

FORMATS = ("PNG", "JPEG", "BMP", "WEBP")
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
PIXELS = (0.0, 255.0)
SMALLEST_SIDE = 2


def read_images(files: Files, name: str, tensor: Tensor, wanted: Range | None, batch: int) -> Dataset:
    layout = _layout_of(name, tensor)
    sizes = dict(zip(layout, tensor.shape or (), strict=True))
    ends, how = _range_for(name, tensor, wanted)
    channels, height, width = sizes.get("C") or 1, sizes["H"], sizes["W"]
    mode, whose = MODES[channels], ""
    if height is None or width is None:
        first = files.first(lambda path: _opened(path, mode))
        height, width = height or first.height, width or first.width
        whose = " The size is the first image's; --shape sets another."
    size = (width, height)

    def read(path: Path) -> Array:
        image = _opened(path, mode, max(size)).resize(size, Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(image))
        pixels = pixels[..., 0] if "C" not in layout else pixels
        return scaled(pixels.transpose(2, 0, 1) if "CH" in layout else pixels, PIXELS, ends, name, tensor)

    most = rows_to_keep(4 * height * width * channels, batch, files.root)
    rows = np.stack(list(files.sample(read, most, batch)))
    said = (
        f"Input {name} got {count(len(rows), 'image')} as {'grey' if mode == 'L' else mode} in {layout} "
        f"order, resized to {width} wide by {height} high with no cropping.{whose}"
    )
    return Dataset({name: rows}, files.total, True, (said, how))


def _layout_of(name: str, tensor: Tensor) -> str:
    shape = tensor.shape or ()
    for layout in ("NHWC", "NCHW", "HWC", "NHW" if shape[:1] != (3,) else "", "CHW", "HW"):
        if layout and len(layout) == len(shape) and _is_laid_out(shape, layout):
            return layout
    raise SlowpathError(
        f"The images do not fit the model's input, {described({name: tensor})}.",
        "They go to a height and a width with 1, 3 or 4 channels. If the model leaves those open, "
        "give --shape; else save the arrays that it takes as a .npy.",
    )


def _is_laid_out(shape: Shape, layout: str) -> bool:
    sizes = dict(zip(layout, shape, strict=True))
    if layout == "HW" and None in shape:  # far more often a batch of vectors
        return False
    is_plane = all((sizes[axis] or SMALLEST_SIDE) >= SMALLEST_SIDE for axis in "HW")
    return is_plane and sizes.get("C", 1) in MODES


def _range_for(name: str, tensor: Tensor, wanted: Range | None) -> tuple[Range, str]:
    """With the sentence that states it."""
    if wanted:
        return wanted, f"Pixels were scaled to {range_text(wanted)}, as --input-range says."
    if tensor.quantization and tensor.dtype in ("uint8", "int8"):
        held = range_held(tensor)
        taken = "as they are, 0 to 255" if tensor.dtype == "uint8" else "less 128"
        return held, (
            f"The {tensor.dtype} input took the pixels {taken}, which its quantization reads as "
            f"{range_text(held)}; --input-range sets another range."
        )
    if not (is_float(tensor.dtype) or tensor.quantization or tensor.dtype == "int8"):
        return PIXELS, f"The {tensor.dtype} input took the pixels as they are, 0 to 255."
    raise SlowpathError(
        f"Input {name} is {tensor.dtype}, and the model does not say what range its pixels have.",
        "Give the range that it was trained on: usually --input-range 0,1 or --input-range -1,1 or "
        "--input-range 0,255.",
    )


def _opened(path: Path, mode: str, side: int | None = None) -> Image.Image:
    """Upright, with 8 bits a channel. A JPEG is decoded no larger than `side` needs, which is much faster."""
    try:
        with warnings.catch_warnings(), Image.open(path, formats=FORMATS) as file:
            warnings.simplefilter("ignore")  # about odd metadata, and alpha that is dropped
            if side:
                file.draft(None, (2 * side, 2 * side))
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
                image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
            return image.convert(mode)
    except UnidentifiedImageError:
        raise Unreadable("not a PNG, JPEG, BMP or WebP image") from None
    except (ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Unreadable(error) from None
