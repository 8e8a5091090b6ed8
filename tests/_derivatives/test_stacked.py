import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hkjax._derivatives.stacked import partials_of

RNG = np.random.default_rng(0)
W, X, *DIRECTIONS = RNG.normal(size=(5, 4, 4))

FUNCTIONS = {
    "dense": lambda w, x: jnp.tanh(jnp.tanh(x @ w + 1) @ w),
    "weights first": lambda w, x: jnp.sin(w @ jnp.exp(x / 3)),
    "contracts the first axis": lambda w, x: jnp.einsum("ij,ik->jk", jnp.sin(x), w) ** 2,
    "batched": lambda w, x: jnp.einsum("ij,ij->i", jnp.sin(x), w) ** 2,
    "both operands move": lambda w, x: jax.nn.softmax(x @ x / 4) @ w,
    "convolution": lambda w, x: jnp.tanh(lax.conv(jnp.sin(x)[:, None], w[:, None], (1,), "SAME")),
    "scan": lambda w, x: lax.scan(lambda h, row: (jnp.tanh(h @ w + row), None), x[0], x)[0],
    "integer outputs": lambda w, x: (lambda top, index: top**3 * w[0][index])(*lax.top_k(x @ w, 2)),
    "constant": lambda w, x: w**2,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_partials_and_their_gradients_match_nested_jvp(x64, name):
    count = 3 if name == "dense" else 2

    def stacked(w):
        return jnp.stack(partials_of(lambda x: FUNCTIONS[name](w, x), X, DIRECTIONS[:count]))[
            2 ** np.arange(count + 1) - 1
        ]

    def nested(w):
        chain = [lambda x: FUNCTIONS[name](w, x)]
        for direction in DIRECTIONS[:count]:
            chain.append(lambda x, f=chain[-1], v=direction: jax.jvp(f, (x,), (v,))[1])
        return jnp.stack([f(X) for f in chain])

    @jax.jit
    def both(w):
        return [(f(w), jax.grad(lambda w, f=f: jnp.sin(f(w)).sum())(w)) for f in (stacked, nested)]

    for ours, truth in zip(*both(W), strict=True):
        np.testing.assert_allclose(ours, truth, rtol=1e-8, atol=1e-9)


def test_a_dense_layer_is_one_product_for_all_partials():
    jaxpr = jax.make_jaxpr(lambda x: partials_of(lambda x: FUNCTIONS["dense"](W, x), x, [x, x]))(X)
    assert str(jaxpr).count("dot_general") == 2
