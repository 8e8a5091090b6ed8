import pathlib
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hkjax

SCRIPT = [sys.executable, str(pathlib.Path(__file__).with_name("on_devices.py"))]


def test_eight_devices_agree_with_one():
    run = subprocess.run(SCRIPT, capture_output=True, text=True, timeout=900)
    assert "agreed on 8 devices" in run.stdout, run.stderr


def test_two_processes_agree_with_one():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen([*SCRIPT, address, rank], **pipes) for rank in "01"]
    try:
        for process in processes:
            output = process.communicate(timeout=600)[0]
            assert "agreed on 2 devices" in output, output
    finally:
        for process in processes:
            process.kill()


def net(w, activation=jnp.tanh):
    return lambda x: jnp.tanh(activation(x @ w)).sum()


QUANTITIES = {
    "sampled": lambda w, key: hkjax.hardy_krause(net(w), 5, key, orders=(1, 5), num_samples=4096).value,
    "shared": lambda w, key: hkjax.hardy_krause(net(w, jax.nn.silu), 5, key, None).value,
    "pairs": lambda w, key: hkjax.hardy_krause(net(w), 5, key, None, (1, 2)).value,
    "grid": lambda w, key: hkjax.hardy_krause(net(w, jax.nn.relu), 5, key, orders=2).value,
    "penalty": lambda w, key: hkjax.variation_penalty(net(w), 5, key),
}


@pytest.mark.parametrize("name", QUANTITIES)
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_values_and_gradients_lower_for_cuda_and_tpu(monkeypatch, name, platform):
    monkeypatch.setattr("hkjax._devices.platform_of", lambda _=None: platform)  # the one planned for
    export = jax.export.export(jax.jit(jax.value_and_grad(QUANTITIES[name])), platforms=["cuda", "tpu"])
    code = export(np.ones((5, 4), np.float32), jax.random.key(0)).mlir_module()
    products = [line for line in code.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert "callback" not in code
    assert name == "penalty" or all("HIGHEST" in line for line in products)
