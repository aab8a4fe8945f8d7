import numpy as np
import pytest

import netfmt
from tests.support.lenet import lenet


@pytest.fixture(scope="session")
def lenet_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("nnb") / "lenet.nnp"
    netfmt.save(path, lenet(), durable=False)
    return path


@pytest.fixture
def rng():
    return np.random.default_rng(0)
