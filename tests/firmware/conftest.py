import ctypes

import pytest

from tests.firmware.c_build import SOURCES, build


@pytest.fixture(scope="session")
def library_path(tmp_path_factory):
    return build(tmp_path_factory.mktemp("driver") / "libamaranet.so", "-O2", "-shared", "-fPIC", *SOURCES)


@pytest.fixture(scope="session")
def library(library_path):
    """The C driver."""
    return ctypes.CDLL(str(library_path))
