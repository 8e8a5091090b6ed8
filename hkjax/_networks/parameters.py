"""Weights without their computation: lists of pairs, Linen variables, and a module's parameters."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

import jax
import jax.numpy as jnp

from hkjax._checks import as_real_array
from hkjax._networks import train_states
from hkjax._networks.adapters import is_linen_module, is_nnx_module
from hkjax._networks.segments import UnsupportedArchitectureError
from hkjax._types import ActivationLike, Array, ArrayLike, PyTree, Shape

Pair = tuple[Array, Array | None]
_MOST_LAYERS_TO_ORDER = 16
_PASS_THE_MODULE = "Pass module.bind(variables), so that the layers are read from the computation."


def is_weights_only(network: object) -> bool:
    """Whether the network is a list or Linen variables, which hold no computation."""
    return isinstance(network, Mapping | list | tuple)


def check_declared(network: object, activation: ActivationLike, name: str) -> None:
    """Refuse variables as a function. A list of pairs is an MLP by definition; they may be any net's."""
    if isinstance(network, Mapping) and activation is None:
        raise UnsupportedArchitectureError(
            f"{name} is variables, which do not say what the net computes. {_PASS_THE_MODULE} If it is a "
            "plain MLP, with nothing after its last layer, you can pass activation instead."
        )


def check_no_skip(network: object, name: str = "network") -> None:
    """Refuse variables as a chain if a skip connection, which has no weights, would fit among them."""
    if not isinstance(network, Mapping):
        return
    kernels = [kernel for kernel, _ in read_pairs(network, name)]
    widths = [len(kernels[0]), *(kernel.shape[1] for kernel in kernels)]
    if len(set(widths)) < len(widths):
        raise UnsupportedArchitectureError(
            f"{name} is variables, which do not show whether a skip connection joins its layers of equal "
            f"width. {_PASS_THE_MODULE}"
        )


def read_pairs(network: PyTree, name: str = "network") -> list[Pair]:
    """The (kernel, bias) pairs of a list or of Linen variables, in order. A missing bias is None."""
    pairs = _linen_pairs(network, name) if isinstance(network, Mapping) else _listed_pairs(network, name)
    for index in range(1, len(pairs)):
        given, taken = pairs[index - 1][0].shape[1], pairs[index][0].shape[0]
        if given != taken:
            raise ValueError(
                f"{name}: layer {index - 1} has {given} outputs but layer {index} takes {taken} inputs. "
                "List the layers in order, with kernels shaped (in, out)."
            )
    return pairs


def named_kernels(network: PyTree, name: str = "network") -> dict[str, Array] | None:
    """The parameters of two or more axes other than biases, by path; None if the network hides them."""
    if isinstance(network, list | tuple):
        return {f"[{index}]": kernel for index, (kernel, _) in enumerate(read_pairs(network, name))}
    network = train_states.unwrap(network)
    if train_states.is_train_state(network):
        network = network.params
    elif is_nnx_module(network):
        from flax import nnx

        network = nnx.to_pure_dict(nnx.state(network, nnx.Param))
    elif is_linen_module(network) and network.scope is not None:
        network = network.variables
    if isinstance(network, Mapping):
        network = network.get("params", network)
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(network)}
    kernels = {path: leaf for path, leaf in leaves.items() if getattr(leaf, "ndim", 0) >= 2}
    return {path: leaf for path, leaf in kernels.items() if not re.search(r"\bbias\b", path)} or None


def split_parameters(model: PyTree) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
    """The trained arrays of a module or pytree, and a function that builds a copy around other ones."""
    if train_states.is_train_state(model):
        parameters, rebuild = split_parameters(model.params)
        return parameters, lambda new: dataclasses.replace(cast(PyTree, model), params=rebuild(new))
    if is_nnx_module(model):
        from flax import nnx

        graph, parameters, *rest = nnx.split(model, nnx.Param, ...)
        return parameters, lambda new: nnx.merge(graph, new, *rest, copy=True)
    if is_linen_module(model) and model.scope is not None:
        module, variables = model.unbind()
        parameters, rebuild = split_parameters(variables)
        return parameters, lambda new: module.bind(rebuild(new))
    if isinstance(model, Mapping) and "params" in model:
        return model["params"], lambda new: {**model, "params": new}
    if callable(model):
        return _split_float_arrays(model)
    return model, lambda new: new


def other_state(model: PyTree) -> dict[str, Array]:
    """The arrays that a model holds beside its parameters, such as BatchNorm's statistics, by path."""
    model = train_states.unwrap(model)
    state: PyTree = None
    if train_states.is_train_state(model):
        model = train_states.linen_variables(model)
    if is_linen_module(model) and model.scope is not None:
        model = model.variables
    if is_nnx_module(model) or type(model).__module__.startswith("flax.nnx"):  # a module, or its State
        from flax import nnx

        # A State of bare arrays has lost their kinds, and holds parameters alone.
        kinds = nnx.Variable if isinstance(model, nnx.State) else ...
        others = nnx.All(kinds, nnx.Not((nnx.Param, nnx.RngState, nnx.Intermediate)))
        state = nnx.to_pure_dict(
            nnx.filter_state(model if isinstance(model, nnx.State) else nnx.state(model), others)
        )
    elif isinstance(model, Mapping) and "params" in model:
        state = {name: each for name, each in model.items() if name not in ("params", "intermediates")}
    elif callable(model):
        state = jax.tree.map(lambda leaf: None if _is_trained(leaf) else leaf, model)
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
    arrays = {path: leaf for path, leaf in leaves.items() if hasattr(leaf, "dtype")}
    return {path: x for path, x in arrays.items() if not jnp.issubdtype(x.dtype, jax.dtypes.prng_key)}


def _is_trained(leaf: object) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)


def _split_float_arrays(model: PyTree) -> tuple[list[Array], Callable[[list[Array]], PyTree]]:
    leaves, structure = jax.tree.flatten(model)
    is_trained = list(map(_is_trained, leaves))

    def rebuild(new: list[Array]) -> PyTree:
        supply = iter(new)
        return jax.tree.unflatten(
            structure, [next(supply) if t else x for x, t in zip(leaves, is_trained, strict=True)]
        )

    return list(itertools.compress(leaves, is_trained)), rebuild


def _listed_pairs(network: Sequence[PyTree], name: str) -> list[Pair]:
    if not network:
        raise ValueError(f"{name} has no layers. Pass at least one (kernel, bias) pair.")
    for index, layer in enumerate(network):
        if not (isinstance(layer, list | tuple) and len(layer) == 2):
            raise TypeError(f"{name}[{index}] is not a (kernel, bias) pair. Use None for a missing bias.")
    return [_checked_pair(f"{name}[{index}]", *layer) for index, layer in enumerate(network)]


def _checked_pair(name: str, kernel: ArrayLike, bias: ArrayLike | None) -> Pair:
    kernel = as_real_array(f"{name}'s kernel", kernel)
    if kernel.ndim != 2:
        raise UnsupportedArchitectureError(
            f"{name}'s kernel has shape {kernel.shape}, not (in, out). Weights alone do not give a "
            "convolution's strides and padding: pass the module (for Linen, module.bind(variables)) "
            "and input_shape."
        )
    if bias is not None:
        bias = as_real_array(f"{name}'s bias", bias)
        if bias.shape not in ((), kernel.shape[1:]):
            raise ValueError(
                f"{name}'s bias has shape {bias.shape} but its kernel has {kernel.shape[1]} outputs. "
                "Shape kernels (in, out) and biases (out,)."
            )
    return kernel, bias


def _linen_pairs(variables: Mapping[str, PyTree], name: str) -> list[Pair]:
    pairs = dict(_dense_entries(variables.get("params", variables), name))
    if not pairs:
        raise ValueError(f"{name} has no layers. Pass what module.init returns.")
    if state := other_state(variables):
        raise UnsupportedArchitectureError(
            f"{name}{next(iter(state))} is not part of a Dense layer. {_PASS_THE_MODULE}"
        )
    # Names say nothing: Linen numbers layers as it makes them, so in Dense(1)(Dense(9)(x)) Dense_0 is last.
    sizes = {path: kernel.shape for path, (kernel, _) in pairs.items()}
    return [pairs[path] for path in _only_chain(sizes, name)]


def _dense_entries(tree: PyTree, path: str) -> Iterator[tuple[str, Pair]]:
    if not isinstance(tree, Mapping):
        raise UnsupportedArchitectureError(f"{path} is not part of a Dense layer. {_PASS_THE_MODULE}")
    if "kernel" in tree and set(tree) <= {"kernel", "bias"}:
        yield path, _checked_pair(path, _unboxed(tree["kernel"]), _unboxed(tree.get("bias")))
    else:
        for key, subtree in tree.items():
            yield from _dense_entries(subtree, f"{path}[{key!r}]")


def _unboxed(part: PyTree) -> PyTree:
    """The array inside partitioning metadata or an NNX variable."""
    return part if isinstance(part, list | tuple | None) else jax.tree.leaves(part)[0]


def _only_chain(sizes: dict[str, Shape], name: str) -> list[str]:
    """The one order in which the layers' sizes fit together."""
    # Two layers of one shape could be swapped; ruling that out first also keeps the search small.
    is_searchable = len(set(sizes.values())) == len(sizes) <= _MOST_LAYERS_TO_ORDER
    chains = list(itertools.islice(_chains([], sizes), 2)) if is_searchable else []
    if len(chains) != 1:
        raise UnsupportedArchitectureError(
            f"{name} is variables, which do not say in what order the layers run, and their sizes do not "
            f"settle it. {_PASS_THE_MODULE}"
        )
    return chains[0]


def _chains(start: list[str], sizes: dict[str, Shape]) -> Iterator[list[str]]:
    if len(start) == len(sizes):
        yield start
    for path, (inputs, _) in sizes.items():
        if path not in start and (not start or sizes[start[-1]][1] == inputs):
            yield from _chains([*start, path], sizes)
