"""Seeded random weights in each tensor type, as a GGUF file stores them."""

from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants
from numpy.typing import NDArray

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K"]

Array = NDArray[Any]


def block_weights(type_name: str) -> int:
    return GGML_QUANT_SIZES[GGMLQuantizationType[type_name]][0]


def random_rows(rng: np.random.Generator, type_name: str, deviations: Array, length: int) -> Array:
    """Returns one stored row of `length` weights for each standard deviation in `deviations`."""
    if type_name.endswith("_K"):
        return _random_k_rows(rng, type_name, deviations, length)
    values = rng.standard_normal((*deviations.shape, length)) * deviations[..., None]
    return quants.quantize(values.astype(np.float32), GGMLQuantizationType[type_name])


def _random_k_rows(
    rng: np.random.Generator, type_name: str, deviations: Array, length: int
) -> Array:
    """The gguf package reads K types but cannot make them.

    Any bytes make a valid block, and random ones reach every code and group scale. Only the
    f16 scales are chosen, to give the weights their spread and a mean near zero.
    """
    weights, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[type_name]]
    blocks = rng.integers(0, 256, (*deviations.shape, length // weights, block_bytes), np.uint8)
    spread = deviations[..., None, None] * rng.uniform(0.7, 1.3, (*blocks.shape[:-1], 1))

    def as_bytes(scales: Array) -> Array:
        return scales.astype(np.float16).view(np.uint8)

    # The divisors are the standard deviations of random blocks whose scale is 1.
    if type_name == "Q6_K":
        blocks[..., -2:] = as_bytes(spread / 1365)
    else:
        deviation, mean_code = (258, 7.5) if type_name == "Q4_K" else (527, 15.5)
        blocks[..., 0:2] = as_bytes(spread / deviation)
        blocks[..., 2:4] = as_bytes(spread / deviation * mean_code)
    return blocks.reshape(*deviations.shape, -1)
