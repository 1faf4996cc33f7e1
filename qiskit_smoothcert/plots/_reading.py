"""What the figures read from certificates."""

from typing import Any

import numpy as np

from .._arrays import Bools
from .._certify.certificates import Certificates


def count_inputs(certificates: Certificates) -> int:
    """The number of inputs, which must lie along one axis."""
    if not isinstance(certificates, Certificates):
        raise TypeError(
            f"certificates must be what clf.certify gives, got {type(certificates).__name__}; "
            "from a job, pass job.result()[0]"
        )
    shape = certificates.data.shape
    if len(shape) > 1:
        raise ValueError(
            f"a figure shows one list of inputs, but these certificates have shape {shape}; "
            "certify each theta or sigma in its own PUB"
        )
    return int(np.prod(shape))


def per_input(certificates: Certificates, field: str) -> Any:
    """A field of ``data`` whose first axis is the input, also if the PUB had no axis."""
    values = np.asarray(certificates.data[field])
    return values if certificates.data.shape else values[None]


def correct(certificates: Certificates, y: Any) -> Bools:
    """Whether each input's label is the true one."""
    count_inputs(certificates)
    return certificates._correct(y)
