"""Reading of model files."""

import os
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from streambn.errors import ParameterError, StreambnError
from streambn.learners.errors import ModelFileError
from streambn.learners.model import FORMAT_NAME, FORMAT_VERSION, Classifier, FileHeader, ModelFile, convert_classes
from streambn.learners.registry import get_learner_type


def load_classifier(path: str | os.PathLike[str]) -> Classifier[Any]:
    """Read and validate a model file, or raise `ModelFileError`."""
    try:
        content = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        header = msgspec.json.decode(content, type=FileHeader)
        if (header.format, header.version) != (FORMAT_NAME, FORMAT_VERSION):
            raise ValueError(
                f"it has version {header.version} of the format {header.format!r}, and this release reads version "
                f"{FORMAT_VERSION} of {FORMAT_NAME!r}"
            )
        file = msgspec.json.decode(content, type=ModelFile)
        convert_classes(file.schema)
        model_type = get_learner_type(file.algorithm).model_type
        parameters = msgspec.json.decode(file.parameters, type=model_type.parameters_type, dec_hook=_decode_array)
        return model_type(file.schema, parameters)
    except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
        if isinstance(error, StreambnError) and not isinstance(error, ParameterError):
            raise
        raise ModelFileError(f"{path} is not a valid classifier model: {str(error).rstrip('.')}.") from None


def _decode_array(annotation: Any, nested_lists: object) -> NDArray[Any]:
    dtype = np.dtype(get_args(get_args(annotation)[1])[0])
    array = np.array(nested_lists)
    if not isinstance(nested_lists, list) or (array.size and array.dtype.kind not in "biuf"):
        raise ValueError("Expected an array of numbers")
    converted = array.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(array, converted):
        raise ValueError(f"Expected an array of {dtype}")
    return converted
