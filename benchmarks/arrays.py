"""Types of arrays. They are not the package's own, so that these checks also run against another version of it."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
