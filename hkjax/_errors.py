"""The exceptions that say what does not apply, as opposed to what went wrong, and the one warning."""


class UnreliableWarning(UserWarning):
    """A result may be wrong by more than it states. The message gives the reason.

    Nothing can warn under `jit`, so read the result's `reliable` there.

    Examples:
        >>> import hkjax, warnings
        >>> with warnings.catch_warnings(action="ignore", category=hkjax.UnreliableWarning):
        ...     bool(hkjax.hardy_krause(lambda x: 1 / (x[0] - 0.31), 1).reliable)
        False
    """


class NotApplicableError(ValueError):
    """A formula or a theorem does not cover this model. The message gives the reason.

    `report` lists these under "Does not apply", and lets every other error surface.

    Examples:
        >>> import hkjax
        >>> try:
        ...     hkjax.relu.linear_regions([([[1.0]], None), ([[1.0]], None)], 1, activation="tanh")
        ... except hkjax.NotApplicableError as error:
        ...     print(str(error).split(",")[0])
        network's activation after layer 0 is tanh
    """


class UnsuitableFunctionError(NotApplicableError, TypeError):
    """The model lacks what a formula needs of it, such as parameters or a derivative."""


class TooLargeError(NotApplicableError):
    """The work would exceed a limit or the caller's budget."""


class TrainingModeError(ValueError):
    """A module acts as in training, so that it is no function of one example."""


class UntraceableError(TypeError):
    """The function is not written in JAX."""
