"""Type aliases."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Missing = Literal["raise", "drop"]
Seed = int | np.random.Generator | None
