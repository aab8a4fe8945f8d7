"""Fixtures that reach the real frameworks, each of which lives in an interpreter of its own."""

import pytest

from tests.support.frameworks import Framework


@pytest.fixture(scope="session")
def nnabla():
    return Framework.find("nnabla")


@pytest.fixture(scope="session")
def mxnet():
    return Framework.find("mxnet")


@pytest.fixture(scope="session")
def torch():
    return Framework.find("torch")
