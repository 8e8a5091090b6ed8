import os

import jax
import pytest

# The tests compile thousands of small programs and run each once, so optimising them does not pay.
# Set XLA_FLAGS yourself, even to nothing, to test optimised code.
_OLD_EMITTERS = " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + _OLD_EMITTERS)
# Parallel test processes share one accelerator, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def full_precision():
    """For tests whose reference has matrix products, which a GPU would round to TF32."""
    with jax.default_matmul_precision("highest"):
        yield
