"""NumPy array type aliases that are also valid as pydantic field annotations."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import GetPydanticSchema
from pydantic_core import core_schema

# pydantic has no schema for ndarray. This one checks the type and neither copies nor converts.
_NDARRAY_SCHEMA = GetPydanticSchema(lambda *_: core_schema.is_instance_schema(np.ndarray))

Array = Annotated[NDArray[Any], _NDARRAY_SCHEMA]
"""An array of any dtype. Use it to annotate the array fields of a custom `Model`."""
Floats = Annotated[NDArray[np.floating[Any]], _NDARRAY_SCHEMA]
Ints = Annotated[NDArray[np.integer[Any]], _NDARRAY_SCHEMA]
Mask = Annotated[NDArray[np.bool_], _NDARRAY_SCHEMA]
