"""Type aliases."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Missing = Literal["raise", "drop"]
Seed = int | np.random.Generator | None
