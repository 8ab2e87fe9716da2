"""Type aliases."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # where the kind of entry varies, as a response's does
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Missing = Literal["raise", "drop"]
Seed = int | np.random.Generator | None
