"""What is too slow for `make test`. `make soak` runs each test file that imports this."""

import os

import pytest

SOAK = bool(os.environ.get("SW_TEST_SOAK"))
only_in_soak = pytest.mark.skipif(not SOAK, reason="make soak runs it")
