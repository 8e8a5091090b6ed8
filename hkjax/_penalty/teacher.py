"""Penalties for a student that imitates a differentiable teacher."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from hkjax._box import Box, Domain, as_box, working_dtype
from hkjax._jaxpr.tracing import trace
from hkjax._networks.adapters import as_function
from hkjax._penalty.variation import variation_penalty
from hkjax._types import KeyLike, Model, Numeric


def loss_variation(
    student: Model,
    teacher: Model,
    domain: Domain,
    key: KeyLike,
    *,
    loss: Callable[[jax.Array, jax.Array], Numeric] | None = None,
    **options: Any,
) -> jax.Array:
    """`variation_penalty` of x -> loss(student(x), teacher(x)): a sampled estimate, to add to a loss.

    By the Koksma–Hlawka inequality, the loss's Hardy–Krause variation times the training points' star
    discrepancy bounds the gap between the training loss and the loss over the whole box. With
    `anchor="upper"`, `orders=None` and `reduction="sum"` this is an unbiased estimate of that variation.

    Args:
        student: maps one example to a scalar or an array, or is an NNX or Equinox module.
        teacher: likewise, with as many outputs. No gradient reaches its weights.
        domain: a `Box`, or an integer d for the unit cube.
        key: a JAX random key. Use a new one at each step.
        loss: maps the student's and the teacher's outputs for one example to a scalar, or to an array
            whose entries are added. None is the squared error.
        **options: those of `variation_penalty`, with the same defaults.

    Examples:
        >>> import hkjax, jax
        >>> student, teacher = lambda x: x[0] * x[1] + x[0], lambda x: x[0] * x[1]
        >>> value = hkjax.loss_variation(student, teacher, 2, jax.random.key(0), reduction="sum")
        >>> round(float(value), 1)  # the variation of x0²
        1.0
    """
    if loss is not None and not callable(loss):
        raise TypeError(f"loss must be a function of two outputs, or None; got {loss!r}.")
    outputs = _paired(student, teacher, as_box(domain))
    compare = loss or (lambda mine, target: (mine - target) ** 2)
    return variation_penalty(lambda x: jnp.sum(compare(*outputs(x))), domain, key, **options)


def gap_variation(student: Model, teacher: Model, domain: Domain, key: KeyLike, **options: Any) -> jax.Array:
    """`variation_penalty` of student - teacher: a sampled estimate of ∫ |∂_u student - ∂_u teacher|.

    It is zero when the two differ by a constant. Their variations being equal would say nothing: a
    function and its negative have the same. For e = student - teacher and the upper anchor,
    V[e²] ≤ V[e]² + 2 |e(upper)| V[e], so a small gap also makes the squared error's variation small.
    The arguments are those of `loss_variation`.

    Examples:
        >>> import hkjax, jax
        >>> student, teacher = lambda x: x[0] * x[1], lambda x: -x[0] * x[1]
        >>> round(float(hkjax.gap_variation(student, teacher, 2, jax.random.key(0), orders=(2,))), 3)
        2.0
    """
    outputs = _paired(student, teacher, as_box(domain))
    return variation_penalty(lambda x: jnp.subtract(*outputs(x)), domain, key, **options)


def _paired(student: Model, teacher: Model, box: Box) -> Callable[[jax.Array], tuple[jax.Array, jax.Array]]:
    """Both models' outputs at one input, in the student's shape."""
    example = jax.ShapeDtypeStruct(box.shape, working_dtype(box))
    programs = [
        trace(as_function(model, name), example, name=name, origin="domain", full_precision=False)
        for name, model in (("student", student), ("teacher", teacher))
    ]
    # Only the teacher's weights are held fixed: stopping its output would also zero its partials.
    mine, target = programs[0], jax.lax.stop_gradient(programs[1])
    shapes = mine.graph.output.shape, target.graph.output.shape
    if [size for size in shapes[0] if size != 1] != [size for size in shapes[1] if size != 1]:
        raise ValueError(
            f"student returns shape {shapes[0]} but teacher returns {shapes[1]}. Give them the same outputs."
        )
    return lambda x: (mine(x), target(x).reshape(shapes[0]))
