import itertools
import os

import jax
import pytest

# The tests compile thousands of small programs and run each once, so optimising them does not pay.
# Set XLA_FLAGS yourself, even to nothing, to test optimised code.
_OLD_EMITTERS = " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0" + _OLD_EMITTERS)
# Whatever works under strict promotion gives the same under JAX's defaults. Set these to test those.
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
os.environ.setdefault("JAX_NUMPY_DTYPE_PROMOTION", "strict")
jax.config.update("jax_numpy_rank_promotion", os.environ["JAX_NUMPY_RANK_PROMOTION"])
jax.config.update("jax_numpy_dtype_promotion", os.environ["JAX_NUMPY_DTYPE_PROMOTION"])
# Parallel test processes share one accelerator, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# They share the cores too, where OpenMP's waiting threads can slow a call of scikit-learn a hundredfold.
os.environ.setdefault("OMP_NUM_THREADS", "1")

_TEST_NUMBERS = itertools.count(1)


def pytest_runtest_teardown():
    """Each compiled program holds memory maps, and XLA crashes at Linux's limit of 65,530."""
    if next(_TEST_NUMBERS) % 400 == 0:
        jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def standard_promotion():
    """For tests that run other libraries' code, or a user's, that does not work under strict promotion."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture
def full_precision():
    """For tests whose reference has matrix products, which a GPU would round to TF32."""
    with jax.default_matmul_precision("highest"):
        yield
