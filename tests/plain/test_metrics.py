import numpy as np
import pytest

from slowpath.measure.verify.metrics import metric_of
from slowpath.results.options import Options


def score(metric, old, new, inputs=None):
    found = metric_of(Options(inputs="x.npy", metric=metric, at_least=0.5))
    return found.score(
        *({name: np.array(each) for name, each in side.items()} for side in (old, new)), inputs
    )


def test_cosine_is_the_mean_over_rows_of_the_worst_output():
    old = {"same": [[1.0, 2], [3, 4]], "turned": [[1.0, 0], [0, 1]]}
    found = score("cosine", old, {**old, "turned": [[2.0, 0], [1, 0]]})
    assert (found.mean, found.lowest) == (0.5, 0)


def test_cosine_of_silence_and_of_single_numbers():
    assert score("cosine", {"y": [[0.0, 0], [0, 0]]}, {"y": [[0.0, 0], [0, 1]]}).mean == 0.5
    assert score("cosine", {"y": [[3.0], [4]]}, {"y": [[4.0], [3]]}).mean == pytest.approx(24 / 25)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([[0.1, 0.9], [0.6, 0.4]], [[0.4, 0.6], [0.4, 0.6]]),
        ([[0.9], [0.6]], [[0.7], [0.4]]),
        ([[-3.0], [0.2]], [[-1.0], [-0.2]]),
        ([[[0.0, 1], [1, 0]]], [[[0.0, 1], [0, 1]]]),
        ([7, 3], [7, 4]),
    ],
    ids=["classes", "probability", "logit", "pixels", "labels"],
)
def test_top1_counts_the_answers_that_stay(old, new):
    assert score("top1", {"y": old}, {"y": new}).mean == 0.5


@pytest.mark.parametrize(
    "source",
    [
        "def f(old, new): return (new['y'] - old['y']).sum()",
        "def f(old, new):\n    new -= old\n    return new.sum()",
        "def f(old, new, inputs): return inputs['x']",
    ],
)
def test_a_function_takes_dictionaries_or_an_only_output(tmp_path, source):
    (own := tmp_path / "own.py").write_text(source)
    assert score(f"{own}:f", {"y": [[1.0]]}, {"y": [[3.0]]}, {"x": 2}).mean == 2


def test_a_function_for_arrays_is_not_fooled_by_dictionaries(tmp_path):
    source = "import numpy as np\ndef f(a, b): return np.mean(np.argmax(a, axis=-1) == np.argmax(b, axis=-1))"
    (own := tmp_path / "own.py").write_text(source)
    assert score(f"{own}:f", {"y": [[1.0, 0], [1, 0]]}, {"y": [[1.0, 0], [0, 1]]}).mean == 0.5
