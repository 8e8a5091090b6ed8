"""The one tracer: from a user's function to a `Program`, with errors that name the cause."""

import contextlib
import functools
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._errors import TrainingModeError, UntraceableError
from hkjax._jaxpr.builder import as_program
from hkjax._jaxpr.compiling import jit_by_graph
from hkjax._jaxpr.graph import Graph
from hkjax._jaxpr.interpreter import Program
from hkjax._jaxpr.literals import with_literals_as_weights
from hkjax._jaxpr.precision import with_full_precision
from hkjax._types import Array, Function, Shape


class _OutputError(Exception):
    """The traced function ran, but returned something unusable."""


def trace(
    f: Function,
    example: Array | jax.ShapeDtypeStruct,
    *,
    origin: str,
    name: str = "f",
    full_precision: bool = True,
    is_float64: bool = False,
    axis: str | None = None,
) -> Program:
    """Trace the argument called `name` on inputs like `example`, whose shape the argument `origin` gave.

    `axis` is a name that f finds bound.
    """

    # A new function each time: JAX caches traces by identity, and would return stale weights.
    def as_real_output(x: jax.Array) -> jax.Array:
        result = f(x)
        if not isinstance(result, jax.Array | np.ndarray | np.generic | int | float):
            raise _OutputError(
                f"{name} returned a {type(result).__name__}. Make it return a scalar or one array; for a "
                "module, pick it as in lambda x: hkjax.from_flax(module)(x)[0]."
            )
        result = jnp.asarray(result)
        if jnp.iscomplexobj(result) or result.size == 0:
            raise _OutputError(f"{name} returned {result.dtype}{list(result.shape)}. Return real numbers.")
        return result if jnp.issubdtype(result.dtype, jnp.floating) else result.astype(x.dtype)

    precision = jax.default_matmul_precision("highest") if full_precision else contextlib.nullcontext()
    # The example's precision is hkjax's choice, and may be wider than that of f's weights.
    with precision, jax.numpy_dtype_promotion("standard"):
        try:
            jaxpr = jax.make_jaxpr(as_real_output, axis_env=[(axis, 1)] if axis else None)(example)
        except jax.errors.JAXTypeError as error:
            raise UntraceableError(
                f"{name} cannot be traced by JAX: it uses NumPy or Python control flow on its input. "
                "Write it with jax.numpy, and branch with jnp.where or lax.cond."
            ) from error
        except _OutputError as error:
            raise TypeError(str(error)) from None
        except TrainingModeError:
            raise
        except Exception as error:
            raise ValueError(_explain(error, name, example.shape, origin)) from error
        # Only the prover, which works in float64, looks at the signs of the inputs.
        program = with_literals_as_weights(as_program(jaxpr, is_float64), may_be_non_negative=is_float64)
    return with_full_precision(program) if full_precision else program


def trace_in_float64(f: Function, shape: Shape, *, origin: str, name: str = "f") -> Program:
    """A program whose every step is in float64, whatever JAX's setting. It has to run in x64 mode."""

    def traced(dtype: type[np.floating]) -> Program:
        with jax.enable_x64(jax.enable_x64.value or dtype is np.float64):
            return trace(f, jax.ShapeDtypeStruct(shape, dtype), origin=origin, name=name, is_float64=True)

    # The code may insist on float32, as a convolution with such a kernel does.
    if jax.enable_x64.value:
        with contextlib.suppress(TypeError, ValueError):
            return traced(np.float64)
        return traced(np.float32)
    with np.errstate(over="ignore"):
        narrow = traced(np.float32)
        # JAX's warnings about mixed precisions would be of our making.
        with contextlib.suppress(TypeError, ValueError), warnings.catch_warnings(action="ignore"):
            wide = traced(np.float64)
            # Random draws and `finfo(x.dtype).eps` would make it another function than the caller's.
            if np.array_equal(_constants(wide), _constants(narrow), equal_nan=True):
                return wide
    return narrow


def _constants(program: Program) -> np.ndarray:
    """The distinct numbers among its literals and weights, rounded to float32."""
    arrays = [*program.graph.literals.values(), *program.weights]
    concrete = [each for each in arrays if each is not None and not isinstance(each, jax.core.Tracer)]
    numbers = [np.asarray(each).real.ravel() for each in concrete if jnp.issubdtype(each.dtype, jnp.number)]
    return np.unique(np.concatenate([np.zeros(1), *numbers]).astype(np.float32))


def _explain(error: Exception, name: str, shape: tuple[int, ...], origin: str) -> str:
    wrapper = "Call a Flax module through hkjax.from_flax(module)"
    # By name, since this package does not import Flax.
    if type(error).__name__ in ("TraceContextError", "InvalidRngError", "ModifyScopeVariableError"):
        return (
            f"{name} runs a module in training mode, which draws random numbers or updates statistics. "
            f"{wrapper}, which evaluates it and leaves it unchanged."
        )
    return (
        f"{name} failed on one example of shape {shape}, the shape that {origin} gives: "
        f"{str(error).rstrip('.')}. Check that {origin} has the input width that {name} expects. "
        f"{wrapper} if it needs a batch."
    )


def precision_notes(graph: Graph) -> tuple[str, ...]:
    """What a result has to say if the graph does not round as the function does."""
    return (
        ("half-precision arithmetic is widened, so its rounding is not covered",) if graph.is_widened else ()
    )


def in_one_program(compute: Callable[[], Array]) -> jax.Array:
    """What `compute` gives, compiled in one piece and not operation by operation. Not for use under `jit`.

    Unlike `jit` on a closure, this reuses the compiled program when only the numbers in it are new.
    """
    unused = np.zeros((), np.float32)
    program = as_program(jax.make_jaxpr(lambda _: compute())(unused))
    return _run(with_literals_as_weights(program), unused)


# These programs run once, so optimising them would take longer than it saves.
@functools.partial(jit_by_graph, compiler_options={"xla_backend_optimization_level": 0})
def _run(program: Program, x: Array) -> jax.Array:
    return program(x)
