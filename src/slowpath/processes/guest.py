"""The worker's code, run inside this process, for models that exist nowhere else."""

from __future__ import annotations

import json
import queue
import sys
import traceback
from dataclasses import asdict
from typing import Any

from slowpath.processes.worker import Settings, Worker
from slowpath.worker.service import Service


class InProcess(Worker):
    def __init__(self, verbose: bool) -> None:
        self.settings = Settings(sys.executable, "tensorflow", verbose=verbose, is_guest=True)
        self._replies, self._service = queue.Queue(), Service()
        self._send("start", **asdict(self.settings))

    @property
    def alive(self) -> bool:
        return True

    def close(self) -> None:
        """The process is the caller's."""

    def _send(self, do: str, **arguments: Any) -> None:
        try:
            self._replies.put({"result": json.loads(json.dumps(getattr(self._service, do)(**arguments)))})
        except Exception as error:
            if self.settings.verbose:
                traceback.print_exc()
            self._replies.put({"error": str(error), "kind": type(error).__name__})
