"""A loaded model whose calls return only once the GPU has finished them."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

Call = Callable[[], Any]


def describe_gpu(gpu: Any) -> dict[str, Any]:
    """`tf32` is whether float32 products may use it in this process. Before 2.4 there is neither."""
    config = tf.config.experimental
    details = config.get_device_details(gpu) if hasattr(config, "get_device_details") else {}
    is_allowed = getattr(config, "tensor_float_32_execution_enabled", bool)()
    is_capable = tuple(details.get("compute_capability") or (0,)) >= (8,)
    return {"gpu": details.get("device_name") or "unnamed", "tf32": bool(is_allowed and is_capable)}


def waiter(kind: str = "GPU") -> Callable[[], None]:
    """Reading the outputs is not enough: a training step has its loss before it updates the weights."""
    names = [each.name for each in tf.config.experimental.list_logical_devices(kind)]
    # Before SyncDevice, a copy to the host does: it waits for all the work that was queued before it.
    wait_on = getattr(tf.raw_ops, "SyncDevice", lambda: tf.fill([1], 1.0).numpy())

    def wait() -> None:
        for name in names:
            with tf.device(name):
                wait_on()

    return wait


class Awaited:
    """For models that are called eagerly. A session waits by itself."""

    def __init__(self, loaded: Any, wait: Callable[[], None]) -> None:
        self._loaded, self._wait = loaded, wait

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loaded, name)

    def bind(self, signature: str, feeds: dict[str, Any]) -> Call:
        call = self._loaded.bind(signature, feeds)
        self._wait()  # for the inputs' copy, which is no part of the first call

        def finished() -> Any:
            results = call()
            self._wait()
            return results

        return finished
