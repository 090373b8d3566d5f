"""Runs OpenVINO's IR on the CPU, and writes it from the formats that OpenVINO reads."""

from __future__ import annotations

import os
from typing import Any

from ..by_shape import LoadedModel, find_port
from .session import import_runtime, open_model


class Runtime:
    def __init__(self, threads: int | None, **_: Any) -> None:
        self.openvino, self.threads = import_runtime(), threads or 1

    def describe(self) -> dict[str, Any]:
        version = self.openvino.__version__.partition("-")[0]
        return {"runtime": "OpenVINO", "version": version, "threads": self.threads, "device": "cpu"}

    def load(self, source: dict[str, Any]) -> LoadedModel:
        return LoadedModel("compile_model", open_model(threads=self.threads, **source["arguments"]), source)

    def convert(
        self, path: str, inputs: dict[str, Any], outputs: dict[str, Any], shapes: dict[str, Any], target: str
    ) -> None:
        """`inputs` and `outputs` give, for each name that it is to have, the names that it may have now."""
        openvino = self.openvino
        model = openvino.Core().read_model(path)
        fed, fetched = (
            [
                ports[find_port(side, name, aliases, [each.get_names() for each in ports])]
                for name, aliases in wanted.items()
            ]
            for side, wanted, ports in (("input", inputs, model.inputs), ("output", outputs, model.outputs))
        )
        model = openvino.Model(
            [port.get_node() for port in fetched], model.get_sinks(), model.get_parameters()
        )
        for node in model.get_ops():  # a name must lead to one tensor
            for port in node.outputs():
                port.get_tensor().set_names(set())
        for name, port in [*zip(inputs, fed), *zip(outputs, fetched)]:
            port.get_tensor().add_names({name})
        declared = {name: openvino.PartialShape(sizes) for name, sizes in shapes.items()}
        if any(model.input(name).get_partial_shape() != shape for name, shape in declared.items()):
            model.reshape(declared)
        os.mkdir(target)
        openvino.save_model(model, os.path.join(target, "model.xml"), compress_to_fp16=False)
