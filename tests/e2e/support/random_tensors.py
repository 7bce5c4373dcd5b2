"""Seeded random weights in each tensor type, as a GGUF file stores them."""

from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants
from numpy.typing import NDArray

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K"]
RARER_TYPES = [
    *["Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "MXFP4", "TQ1_0", "TQ2_0", "IQ4_NL", "IQ4_XS"],
    *["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"],
]

Array = NDArray[Any]

# Where a block has its f16 scale. IQ1_M has it in the top nibbles of its last four shorts.
_SCALE_AT = {name: 0 for name in RARER_TYPES if name.startswith("IQ")} | {"Q2_K": 80, "Q3_K": 108}


def block_weights(type_name: str) -> int:
    return GGML_QUANT_SIZES[GGMLQuantizationType[type_name]][0]


def random_rows(rng: np.random.Generator, type_name: str, deviations: Array, length: int) -> Array:
    """Returns one stored row of `length` weights for each standard deviation in `deviations`."""
    if type_name in _SCALE_AT:
        return _random_coarse_rows(rng, type_name, deviations, length)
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


def _random_coarse_rows(
    rng: np.random.Generator, type_name: str, deviations: Array, length: int
) -> Array:
    """Random bytes again, with scales that are found by trying a scale of 1."""
    tensor_type = GGMLQuantizationType[type_name]
    weights, block_bytes = GGML_QUANT_SIZES[tensor_type]
    blocks = rng.integers(0, 256, (*deviations.shape, length // weights, block_bytes), np.uint8)

    def set_scales(scales: Array) -> None:
        if type_name == "Q2_K":
            scales = scales * [1, 1.5]
        shorts, halves = blocks.view(np.uint16), scales.astype(np.float16).view(np.uint16)
        if type_name == "IQ1_M":
            shorts[..., -4:] = shorts[..., -4:] & 0xFFF | (halves >> [0, 4, 8, 12] & 15) << 12
        else:
            first = _SCALE_AT[type_name] // 2
            shorts[..., first : first + halves.shape[-1]] = halves

    set_scales(np.ones(1))
    spread = deviations[..., None, None] * rng.uniform(0.7, 1.3, (*blocks.shape[:-1], 1))
    set_scales(spread / quants.dequantize(blocks, tensor_type).std())
    return blocks.reshape(*deviations.shape, -1)
