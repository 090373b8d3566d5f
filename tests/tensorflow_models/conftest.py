import sys

import pytest

from slowpath.formats.recognise import read_model
from slowpath.processes.worker import Settings, Worker


@pytest.fixture(scope="session")
def worker():
    started = Worker(Settings(sys.executable, "tensorflow"))
    yield started
    started.close()


@pytest.fixture
def widen(worker, tmp_path):
    """The conversion alone, without the seconds that verifying it in new workers takes."""

    def convert(path, keep_io=True):
        target = tmp_path / f"wide{path.suffix}"
        assert read_model(path).write_float32(target, keep_io, lambda: worker)
        return target

    return convert
