"""What a copy of a live model must keep beyond its weights."""

import numpy as np
import pytest
import tensorflow as tf
from support.command import noise, relative_error
from support.keras_models import IS_KERAS_3, assert_same, keras, layers, policy, scales_loss

import slowpath
from slowpath.worker.keras import copies

BRIEF = {"runs": 2, "budget": 5}
X, Y = noise(8, 4), noise(8, 1, seed=1)


def small(*first):
    return keras.Sequential([keras.Input((4,)), *first, layers.Dense(8, name="hidden"), layers.Dense(1)])


def as_mixed(model, **more):
    return slowpath.cast(model, "mixed_float16", **BRIEF, **more)


def normalizing():
    adapted = layers.Normalization()
    adapted.adapt(X * 3 + 5)
    return small(adapted)


def test_adapted_statistics():
    model = normalizing()
    assert relative_error(model(X), as_mixed(model).model(X)) < 1e-2


def test_a_copy_that_lost_something_is_refused_whatever_the_tolerance(monkeypatch):
    monkeypatch.setattr(copies, "_alike", lambda *_: [])
    with pytest.raises(slowpath.SlowpathError, match="even an unchanged copy"):
        as_mixed(normalizing(), tolerance=0.99)


def test_a_vocabulary():
    words, text = layers.TextVectorization(output_sequence_length=3), tf.constant([["a b c"], ["c d a"]] * 2)
    words.adapt(text)
    stack = [words, layers.Embedding(8, 4), layers.Flatten(), layers.Dense(1)]
    model = keras.Sequential([keras.Input((1,), dtype="string"), *stack])
    assert relative_error(model(text), as_mixed(model, x=text).model(text)) < 1e-2


def test_the_state_of_a_stateful_rnn():
    x = noise(2, 3, 4)
    model = keras.Sequential([keras.Input((3, 4), 2), layers.LSTM(4, stateful=True), layers.Dense(1)])
    model(x)
    states = [each.numpy() for each in model.layers[0].states]
    copy = as_mixed(model).model
    assert_same(states, [each.numpy() for each in model.layers[0].states])
    assert relative_error(model(x), copy(x)) < 1e-2


def test_settings_that_no_configuration_holds():
    class Halving(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 * 0.5 ** tf.cast(step, tf.float32)

    class Above(keras.metrics.Mean):
        def __init__(self, limit=0.5, **settings):
            super().__init__(**settings)
            self.limit = limit

        def get_config(self):
            return {}

        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(tf.cast(y_pred > self.limit, tf.float32))

    base = small()
    model = keras.Sequential([keras.Input((4,)), base, layers.Dense(8), layers.Dense(1)])
    base.trainable, base.layers[-1].trainable = False, True
    optimizer = keras.optimizers.AdamW(Halving(), weight_decay=5.0)
    optimizer.exclude_from_weight_decay(var_names=["kernel"])
    model.compile(optimizer, "mse", metrics=[Above(-100.0)])
    assert slowpath.check(model, X, list(Y[:, 0]), **BRIEF).time
    report = slowpath.fix(model, X, Y, **BRIEF)
    copy = report.model
    assert copy is not None, report.caveats
    before, after = (each.train_on_batch(X, Y) for each in (model, copy))
    np.testing.assert_allclose(after, before, rtol=1e-5)
    for old, new in zip(model.get_weights(), copy.get_weights(), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-5)


class OnlyTrains(keras.Model):
    def __init__(self):
        super().__init__()
        self.net = small()

    def train_step(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.cast(self.net(x), tf.float32) ** 2)
        gradients = tape.gradient(loss, self.trainable_weights)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_weights, strict=True))
        return {"loss": loss}


def test_a_model_with_only_a_training_step():
    with policy("mixed_float16"):
        model = OnlyTrains()
    model.compile("sgd")
    weights = model.net.get_weights()
    report = slowpath.fix(model, noise(96, 4) * np.arange(96)[:, None], keep_slower=True, **BRIEF)
    assert report.outputs, report.rewrites
    assert (report.environment.loss, report.outputs.verdict) == ("its own loss", "equal")
    assert report.model.net.get_layer("hidden").compute_dtype == "float32"
    assert_same(weights, model.net.get_weights())


def test_a_step_that_never_scales_its_loss_gets_no_loss_scaling():
    class Callable(OnlyTrains):
        def call(self, x):
            return self.net(x)

    model = Callable()
    model.compile("sgd")
    report = as_mixed(model, x=X)
    assert any("No loss scaling" in each for each in report.caveats)
    assert not (IS_KERAS_3 and scales_loss(report.model))  # Keras 2 adds a wrapper that such a step ignores
    report.model.fit(X, epochs=30, verbose=0)
    assert np.mean(np.square(report.model(X), dtype=float)) < 0.7 * np.mean(np.square(model(X)))


def test_a_cast_warns_exactly_when_the_result_cannot_train():
    model = small(layers.Dense(4, activity_regularizer="l2"))
    model.compile("sgd", "mse")
    report = as_mixed(model)
    try:
        trains = bool(report.model.fit(X, Y, verbose=0))
    except (TypeError, ValueError):
        trains = False
    assert trains != any("fit() fails" in each for each in report.caveats)
