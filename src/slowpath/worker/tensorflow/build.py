"""How this TensorFlow was built, and the CUDA libraries that it would load."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import re
from typing import Any

import tensorflow as tf

from ..packages import distributions

SITE_PACKAGES = os.path.dirname(os.path.dirname(tf.sysconfig.get_include()))
OLD_CONFIG = "external/local_config_cuda/cuda/cuda/cuda_config.h"
DISTRIBUTION = re.compile(r"(nvidia-|intel-)?(tensorflow|tf-nightly)(-(cpu|gpu|macos|rocm|intel|aarch64))?")


def describe() -> dict[str, Any]:
    """Fields of a `Machine`, and the folder that holds TensorFlow."""
    versions = distributions()
    packages = [f"{name} {version}" for name, version in versions.items() if DISTRIBUTION.fullmatch(name)]
    return {
        "tensorflow": tf.__version__,
        "tensorflow_package": ", ".join(sorted(packages)) or None,
        "tensorflow_gpus": len(tf.config.experimental.list_physical_devices("GPU")),
        "is_cuda_build": bool(tf.test.is_built_with_cuda()),
        "onednn": uses_onednn(),
        "site_packages": SITE_PACKAGES,
    }


def cuda_libraries() -> dict[str, str | None]:
    """A request of its own, as loading a broken cuDNN aborts the process."""
    # Releases differ in which of build_info and the headers hold the versions.
    info: dict[str, str] = getattr(tf.sysconfig, "get_build_info", dict)()
    config = _defines("third_party/gpus/cuda/cuda_config.h") or _defines(OLD_CONFIG)
    cudnn = _defines("third_party/gpus/cudnn/include/cudnn_version.h")
    built_cuda = info.get("cuda_version") or config.get("TF_CUDA_VERSION")
    cudnn_major = config.get("TF_CUDNN_VERSION") or info.get("cudnn_version")
    runtime = config.get("TF_CUDART_VERSION") or built_cuda
    return {
        "built_cuda": built_cuda,
        "built_cudnn": "{CUDNN_MAJOR}.{CUDNN_MINOR}".format(**cudnn)
        if "CUDNN_MINOR" in cudnn
        else cudnn_major,
        "cuda": _cuda_version(_load("cuda_runtime", f"libcudart.so.{runtime}")),
        "cudnn": _cudnn_version(_load("cudnn", f"libcudnn.so.{cudnn_major}")),
    }


def uses_onednn() -> bool | None:
    for module in ("util._pywrap_util_port", "_pywrap_util_port", "pywrap_tensorflow"):
        with contextlib.suppress(ImportError, AttributeError):
            return bool(importlib.import_module("tensorflow.python." + module).IsMklEnabled())
    return None


def _defines(header: str) -> dict[str, str]:
    try:
        with open(os.path.join(tf.sysconfig.get_include(), header), "rb") as file:
            return dict(re.findall(r'#define (\w+) +"?([\d.]+)', file.read().decode(errors="replace")))
    except OSError:
        return {}


def _load(package: str, name: str) -> Any:
    """In the loader's order for TensorFlow: LD_LIBRARY_PATH, pip's packages, the system's folders."""
    folders = [each for each in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if each]
    for folder in [*folders, os.path.join(SITE_PACKAGES, "nvidia", package, "lib"), ""]:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(os.path.join(folder, name))
    return None


def _cuda_version(library: Any) -> str | None:
    number = ctypes.c_int()
    if library:
        library.cudaRuntimeGetVersion(ctypes.byref(number))
    return f"{number.value // 1000}.{number.value % 1000 // 10}" if number.value else None


def _cudnn_version(library: Any) -> str | None:
    if not library:
        return None
    parts = [ctypes.c_int() for _ in range(3)]  # major, minor and patch
    for index, part in enumerate(parts):
        library.cudnnGetProperty(index, ctypes.byref(part))
    return ".".join(str(part.value) for part in parts)
