import os
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def tmp_path():
    """In memory if the system offers it: these tests sync thousands of times, and disks can be slow."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        yield Path(folder).resolve()
