import os
import signal
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A background job starts with it ignored."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.fixture
def tmp_path():
    """In memory if the system offers it: these tests sync thousands of times, and disks can be slow."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        yield Path(folder).resolve()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a study?#%20.db"
