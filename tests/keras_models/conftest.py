import pytest
from support.keras_models import keras


@pytest.fixture(autouse=True)
def seeded_weights():
    keras.utils.set_random_seed(0)
