import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import hkjax
from tests.nets import flax_mlp

KEY = jax.random.key(0)
WHOLE = {"anchor": "upper", "orders": None, "reduction": "sum", "num_samples": 1024}


def net(seed):
    return flax_mlp((2, 8, 1), nnx.silu, seed)


def test_loss_variation_is_that_of_the_squared_error():
    # The error is x0 + x1 + x2, and the variation of its square is 3d² - 2d. A (1,) output meets a scalar.
    value = hkjax.loss_variation(lambda x: (x.sum() + jnp.prod(x))[None], jnp.prod, 3, KEY, **WHOLE)
    np.testing.assert_allclose(value, 21, rtol=1e-2)


def test_a_loss_gets_the_student_first_and_its_entries_add_before_the_variation():
    def loss(student, teacher):
        return student - 2 * teacher

    student, teacher = lambda x: jnp.array([7.0, -1.0]) * x[0], lambda x: jnp.array([1.0, 1.0]) * x[0]
    np.testing.assert_allclose(hkjax.loss_variation(student, teacher, 1, KEY, loss=loss), 2, rtol=1e-6)


def test_the_gap_sees_a_sign_and_ignores_a_constant():
    np.testing.assert_allclose(hkjax.gap_variation(lambda x: -x.prod(), jnp.prod, 2, KEY, **WHOLE), 6, 1e-5)
    assert hkjax.gap_variation(lambda x: x.prod() + 5, jnp.prod, 2, KEY, orders=2) == 0


def test_cross_entropy_against_soft_labels_counts_as_smooth():
    def loss(student, teacher):
        return optax.softmax_cross_entropy(student, jax.nn.softmax(teacher))

    # Against even labels the loss is softplus(x) - x / 2, which rises on [0, 1].
    student, teacher = lambda x: jnp.append(x, 0), lambda x: jnp.zeros(2)
    value = hkjax.loss_variation(student, teacher, 1, KEY, loss=loss, num_samples=256)
    np.testing.assert_allclose(value, np.log1p(np.e) - 0.5 - np.log(2), rtol=1e-2)


@pytest.mark.parametrize("penalty", [hkjax.loss_variation, hkjax.gap_variation])
@pytest.mark.usefixtures("standard_promotion")
def test_it_trains_the_student_and_not_the_teacher(penalty):
    student, teacher = net(0), net(1)
    optimizer = nnx.Optimizer(student, optax.adam(0.02), wrt=nnx.Param)

    @nnx.jit
    def step(student, teacher, optimizer, key):
        value, gradients = nnx.value_and_grad(lambda s, t: penalty(s, t, 2, key), argnums=(0, 1))(
            student, teacher
        )
        optimizer.update(student, gradients[0])
        return value, gradients[1]

    values, of_teacher = zip(
        *(step(student, teacher, optimizer, k) for k in jax.random.split(KEY, 80)), strict=True
    )
    assert values[-1] < 0.2 * values[0]
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(of_teacher))


def test_a_teacher_with_a_kink_is_not_missed():
    with pytest.warns(UserWarning, match="relu"):
        value = hkjax.gap_variation(
            jnp.sum, lambda x: jax.nn.relu(x.sum() - 1), 2, KEY, orders=2, num_samples=1024
        )
    np.testing.assert_allclose(value, 1, rtol=0.05)


@pytest.mark.parametrize(
    ("student", "teacher", "options", "error", "message"),
    [
        (jnp.sum, jnp.sin, {}, ValueError, r"student returns shape \(\) but teacher returns \(2,\)"),
        (jnp.sum, np.ones(2), {}, TypeError, "teacher must be a function"),
        (jnp.sum, lambda x: float(x[0]), {}, TypeError, "teacher cannot be traced"),
        (lambda x: x @ np.ones(3), jnp.sum, {}, ValueError, "student failed on one example"),
        (jnp.sum, jnp.sum, {"loss": "mse"}, TypeError, "loss must be a function"),
    ],
)
def test_errors_name_the_argument(student, teacher, options, error, message):
    with pytest.raises(error, match=message):
        hkjax.loss_variation(student, teacher, 2, KEY, **options)
