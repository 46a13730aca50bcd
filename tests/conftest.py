"""Settings that must be in place before JAX starts. Workers and subprocesses inherit them."""

import gc
import os
import tempfile

import pytest

_scratch = tempfile.TemporaryDirectory(prefix="jaxrl-tests-")  # removed when Python exits
os.environ["XDG_CACHE_HOME"] = _scratch.name  # keeps the command line out of the user's cache
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.join(_scratch.name, "compiled"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share one GPU

# Compiling is most of the tests' time, and jaxlib 0.11's older emitters take a third as long.
# Run with XLA_FLAGS= to test the code that users get.
_QUICK = [
    "--xla_backend_optimization_level=0",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_llvm_disable_expensive_passes=true",
]
os.environ.setdefault("XLA_FLAGS", " ".join(_QUICK))


def pytest_configure():
    import jax

    jax.config.update("jax_num_cpu_devices", 2)


@pytest.fixture
def exact_products():
    """For a reference made of JAX's own products, which a GPU would round to TF32."""
    import jax

    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_code():
    """Each kernel takes memory mappings, and XLA crashes once a process has used up its share."""
    import jax

    yield
    jax.clear_caches()
    gc.collect()
