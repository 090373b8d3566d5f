"""`run` times the script itself, with no model to measure afterwards."""

from support.busy import needs_affinity, on_a_busy_core

import slowpath

SCRIPT = """
import tensorflow as tf

step = tf.function(lambda x: x * 2)
for _ in range(20):
    step(tf.ones(4))
"""


@needs_affinity
def test_a_script_on_a_busy_machine(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with on_a_busy_core():
        report = slowpath.run(tmp_path / "script.py")
    assert report.script.model is None and "The machine was busy" in " ".join(report.caveats)
