import pytest
from support.passes import apply_pass

from slowpath.passes.precision.float32 import to_float32


@pytest.fixture
def widen(worker, tmp_path):
    """The conversion alone, without the seconds that verifying it in new workers takes."""

    def convert(path, keep_io=True):
        target = tmp_path / f"wide{path.suffix}"
        assert apply_pass(to_float32(keep_io), path, target, worker)
        return target

    return convert
