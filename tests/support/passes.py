"""Running a pass alone, without the seconds that verifying and timing it in workers take."""

import itertools
import tempfile
from pathlib import Path
from types import SimpleNamespace

from slowpath.formats.model import Model
from slowpath.formats.recognise import read_model
from slowpath.passes.base import Choice, Pass, PassContext, by_format


def apply_pass(step, model, target, worker=None, form=0):
    """Write the result to `target`, each op in its lowering number `form`. None if nothing matched."""

    def choose(matches, as_one_group):
        for match in matches:
            if match.refusal:
                raise match.refusal
        return [Choice(each.op, each.lowerings[form % len(each.lowerings)]) for each in matches]

    scratch, numbers = Path(tempfile.mkdtemp(dir=target.parent)), itertools.count()
    pool = SimpleNamespace(
        new_path=lambda name: scratch / f"{next(numbers)}-{name}",
        spare_worker=lambda: worker,
        any_worker=lambda: worker,
    )
    result = step.run(read_model(model) if isinstance(model, Path) else model, PassContext(pool, choose))
    if result:
        result.model.path.replace(target)
    return result


def written_by(name, write):
    """A pass for any format, from a function of the model and a path."""
    return Pass(name, 1e-4, by_format({Model: lambda model, path, _: write(model, path)}))
