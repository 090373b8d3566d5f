import random

import pytest
from pytest import approx
from support import logs
from support.logs import check_text, console, rules, switches

import slowpath
from slowpath.diagnose.logs.console import SIGNS
from slowpath.traces.text.messages import known_messages
from slowpath.traces.text.progress_bars import BarReader
from slowpath.traces.text.reader import read_text

GPU = "Created device /device:GPU:0 with 900 MB memory:  -> device: 0, "
GPU += "name: Some GPU, pci bus id: 0, compute capability: 8.6"


@pytest.mark.parametrize("style", logs.BARS)
def test_the_steady_step_leaves_out_the_first_epoch(tmp_path, style):
    report = check_text(tmp_path, logs.fit_log(style=style))
    assert (report.time.ms, report.time.first_ms) == (40, 90)
    assert (report.time.low, report.time.high) == (39.5, 41.5)


def test_two_runs_are_compared_by_the_finer_figure(tmp_path):
    report = check_text(tmp_path, logs.fit_log([1.4] * 3, 5000) + logs.fit_log([70] * 3, 5000))
    assert (report.speedup.ratio, report.speedup.effect) == (approx(1.4 / 70), "slower")


def test_rounding_alone_earns_no_verdict(tmp_path):
    assert (
        check_text(tmp_path, logs.fit_log([2] * 3, 9) + logs.fit_log([3] * 3, 9)).speedup.effect == "unknown"
    )


def test_another_number_of_steps_is_pointed_out(tmp_path):
    report = check_text(tmp_path, logs.fit_log([40] * 3, 200) + logs.fit_log([80] * 3, 100))
    assert "batch sizes may differ" in report.caveats[0]


def test_evaluation_is_not_taken_for_training(tmp_path):
    evaluation = "50/50 ━━━━━━━━━━ 0s 7ms/step - loss: 0.4\n"
    report = check_text(
        tmp_path, evaluation + logs.fit_log().replace("Epoch 3/4\n", f"Epoch 3/4\n{evaluation}")
    )
    assert (report.time.ms, report.speedup) == (40, None)
    assert [run.epochs for run in report.log.runs if run.kind == "training"] == [4]


@pytest.mark.parametrize("between", ["\b" * 40 + "\r", "\n"])
def test_a_bar_drawn_again_after_validation_counts_once(tmp_path, between):
    bar = "9/9 ━━━━━━━━━━ 0s {}ms/step - loss: 0.5"
    text = "".join(
        f"Epoch {n}/3\n{bar.format(20)}{between}{bar.format(30)} - val_loss: 0.6\n" for n in (1, 2, 3)
    )
    [run] = check_text(tmp_path, text).log.runs
    assert (run.epochs, run.time.ms) == (3, 30)


@pytest.mark.parametrize(
    ("bar", "ms"),
    [
        (" 400/4000 [==>.......] - ETA: 1:00:00 - loss: 2.0", 1000),
        (" 400/4000 ━━━━━━━━━━ 3:00 50ms/step - loss: 2.0", 50),
        ("    400/Unknown 20s 50ms/step - loss: 2.0", 50),
    ],
)
def test_an_unfinished_bar_shows_the_time_left(tmp_path, bar, ms):
    [run] = check_text(tmp_path, f"Epoch 1/2\n{bar}").log.runs
    assert run.time.ms == approx(ms)
    assert "No bar finished" in run.remarks[0]


def test_old_keras_counts_samples(tmp_path):
    [run] = check_text(tmp_path, "Train on 250 samples\n" + logs.fit_log(style="keras 2")).log.runs
    assert run.unit == "sample"


def test_two_bars_with_words_between_are_two_runs(tmp_path):
    text = "Before:\n99/99 [=====] - 1s 10ms/step\nAfter:\n99/99 [=====] - 5s 50ms/step\n"
    assert check_text(tmp_path, text).speedup.ratio == approx(0.2)


@pytest.mark.parametrize(
    ("messages", "expected", "found", "noted"),
    [
        (["TF_ENABLE_AUTO_MIXED_PRECISION has no effect."], {"amp": "no"}, ["ineffective-env-var"], []),
        (
            ["No allowlist ops found", "Converted 5/9 nodes to float16 precision using 2 cast(s)"],
            {"amp": "yes"},
            [],
            [],
        ),
        (["Converted 0/9 nodes to float16 precision using 0 cast(s)"], {"amp": "no"}, [], []),
        (["Running auto_mixed_precision graph optimizer"], {"amp": "unknown"}, [], []),
        (["XLA service 0x1 initialized for platform Host"], {"xla": "unknown"}, [], []),
        (
            ["XLA service 0x1 initialized for platform Host", "Compiled cluster using XLA!"],
            {"xla": "yes"},
            [],
            [],
        ),
        (["TensorFloat-32 will be used for this"], {"tf32": "unknown"}, [], []),
        (
            ["mixed_float16 may run slowly because this machine does not have a GPU"],
            {"mixed-float16": "yes"},
            ["half-precision-on-cpu"],
            [],
        ),
        (["oneDNN supports DT_INT64 only on platforms with more"], {}, [], []),
        (["ptxas does not support CC 9.0"], {}, [], ["ptxas-too-old"]),
        (["Cannot dlopen some GPU libraries."], {}, ["gpu-not-visible"], []),
        (["Could not find cuda drivers here"], {}, [], ["gpu-not-visible"]),
        (["Could not find cuda drivers here", GPU], {}, [], []),
    ],
)
def test_what_messages_mean(tmp_path, messages, expected, found, noted):
    report = check_text(tmp_path, console(*messages))
    assert (switches(report), rules(report.findings), rules(report.notes)) == (expected, found, noted)
    assert not check_text(tmp_path, console(*messages), ignore=found).findings


def test_messages_are_counted_and_their_values_read(tmp_path):
    text = console(
        "about a NUMA node",
        "Loaded cuDNN version 90501",
        "about a NUMA node",
        GPU,
        "ptxas does not support CC 9.0",
    )
    report = check_text(tmp_path, text)
    noise, cudnn, gpu, _ = report.log.messages
    assert (noise.weight, noise.count, noise.line) == ("noise", 2, 1)
    assert (cudnn.values, gpu.values) == (("9.5.1",), ("Some GPU", "8.6"))
    assert "CUDA 11.8" in report.notes[0].message


def test_the_table_of_messages_is_consistent():
    known = known_messages()
    assert {key for signs in SIGNS.values() for key in signs} <= {each.key for each in known}
    for each in known:
        assert each.weight in ("warning", "fact", "noise")
        assert not any(char.isdigit() or char.isspace() for char in each.word)
        assert each.word in each.pattern.pattern.replace("\\?", "?")
        assert each.meaning.format(*["x"] * each.pattern.groups)


def steps_of(report):
    return [run.time.ms for run in report.log.runs]


@pytest.mark.parametrize("heading", ["", "Epoch 1/9\n"])
@pytest.mark.parametrize("updates", [1, 400])
def test_two_runs_that_were_stopped_early_are_compared(tmp_path, heading, updates):
    def stopped(seconds):
        done = range(401 - updates, 401)
        return heading + "".join(
            f"{n}/4000 [=>....] - ETA: {(4000 - n) * seconds}s - loss: 2.0\n" for n in done
        )

    report = check_text(tmp_path, f"{stopped(9)}Without XLA:\n{stopped(2)}")
    assert (steps_of(report), report.speedup.effect) == (approx([9000, 2000]), "faster")


def test_the_updates_of_several_workers_are_one_run(tmp_path):
    updates = "".join(f"{n}/90 [=>..] - ETA: 9s - loss: 2.0\n" * 2 for n in range(1, 61))
    assert steps_of(check_text(tmp_path, "Epoch 1/2\n" * 2 + updates)) == [approx(300)]


def test_runs_pasted_without_their_first_epoch_headings(tmp_path):
    fast, slow = (f"50/50 [=====] - {ms // 20}s {ms}ms/step - loss: 1.0\n" for ms in (20, 400))
    assert steps_of(check_text(tmp_path, f"{fast * 3}In float16:\n{slow * 3}")) == [20, 400]
    assert steps_of(check_text(tmp_path, f"Epoch 2/5\n{fast}Epoch 3/8\n{slow}")) == [20, 400]
    [run] = check_text(tmp_path, f"Epoch 2/5\n{fast}Epoch 4/5\n{slow}").log.runs
    assert "several runs" in run.remarks[0]


@pytest.mark.parametrize("metrics", ["", " - val_loss: 0.6"])
def test_a_callback_may_print_before_the_bar_is_drawn_again(tmp_path, metrics):
    bar = "100/100 ━━━━━━━━━━ {}s {}ms/step - loss: 0.5"
    epoch = f"{bar.format(0, 70)}\nSaving\n\nSaved\n\n{bar.format(8, 80)}{metrics}\n"
    assert steps_of(check_text(tmp_path, "".join(f"Epoch {n}/3\n{epoch}" for n in (1, 2, 3)))) == [80]


@pytest.mark.parametrize("before", ["", "249/250 [====>.] - ETA: 0s - loss: 0.52"])
def test_the_heading_that_validation_repeats_starts_no_run(tmp_path, before):
    text = logs.fit_log(style="keras 2").replace("/4\n", f"/4\n{before}Epoch 1/4\n")
    assert steps_of(check_text(tmp_path, text)) == [40]


def test_standalone_keras_gives_only_the_epochs_time(tmp_path):
    text = "".join(f"Epoch {n}/3\n - {s}s - loss: 0.5\n" for n, s in enumerate((30, 12, 12), 1))
    [run] = check_text(tmp_path, text).log.runs
    assert (run.time.ms, run.unit, run.steps) == (12_000, "epoch", None)


def test_bars_that_round_to_nothing_say_so(tmp_path):
    with pytest.raises(slowpath.SlowpathError, match="round every time to 0s"):
        check_text(tmp_path, "Epoch 1/1\n9/9 - 0s - loss: 0.5\n")


def test_nothing_to_convert_is_a_verdict_only_once_the_model_has_run(tmp_path):
    said = console("No allowlist ops found")
    assert switches(check_text(tmp_path, said)) == {"amp": "unknown"}
    assert switches(check_text(tmp_path, said + logs.fit_log())) == {"amp": "no"}


@pytest.mark.parametrize("style", ["keras 2", "keras 3", "verbose 2", "predict"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_long_log_reads_the_same_in_bulk_as_bar_by_bar(monkeypatch, style, restarts):
    times = random.Random(0).choices(range(40, 60), k=1500)
    bars = {
        "keras 2": "Epoch {at}/9999\n9/9 [=====] - 1s {ms}ms/step - loss: 0.1\n",
        "keras 3": "Epoch {at}/9999\r\n9/9 ━━━━━━ 1s {ms}ms/step - loss: 0.1\r\n",
        "verbose 2": "Epoch {at}/9999\n9/9 - 1s - {ms}ms/step - loss: 0.1\n",
        "predict": "1/1 ━━━━━━ 0s 7ms/step\r1/1 ━━━━━━ 0s {ms}ms/step\nnext\n",
    }
    lines = (bars[style].format(at=1 + (at % 700 if restarts else at), ms=ms) for at, ms in enumerate(times))
    text = "".join(lines).encode()
    chunks = [text[at : at + 25_000] for at in range(0, len(text), 25_000)]
    taken, bulk = [], BarReader._took_in_bulk
    monkeypatch.setattr(BarReader, "_took_in_bulk", lambda *given: taken.append(bulk(*given)) or taken[-1])
    quick = read_text(chunks)
    monkeypatch.setattr(BarReader, "_took_in_bulk", lambda *_: False)
    assert any(taken)
    assert quick == read_text(chunks)
    assert sum(run.epochs for run in quick.runs) == len(times)
