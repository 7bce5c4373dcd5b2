"""Writing GGUF files with the gguf package, and copying them with changes."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf

from support.random_tensors import Array

Stored = dict[str, tuple[Array, gguf.GGMLQuantizationType]]
Value = int | float | str | list[Any]


def add_value(writer: gguf.GGUFWriter, key: str, value: Value) -> None:
    """Numbers get 32 bits, and a whole one has no sign."""
    if isinstance(value, list):
        writer.add_array(key, value)
    elif isinstance(value, str):
        writer.add_string(key, value)
    elif isinstance(value, bool):
        writer.add_bool(key, value)
    elif isinstance(value, float):
        writer.add_float32(key, value)
    else:
        writer.add_uint32(key, value)


def finish(writer: gguf.GGUFWriter, stored: Stored | None = None) -> None:
    """Adds these tensors to any that it has, and writes the file."""
    for name, (data, tensor_type) in (stored or {}).items():
        writer.add_tensor(name, data, raw_dtype=tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tensors_of(reader: gguf.GGUFReader) -> Stored:
    return {each.name: (each.data, each.tensor_type) for each in reader.tensors}


def begin_copy(reader: gguf.GGUFReader, path: Path, drop: Callable[[str], bool]) -> gguf.GGUFWriter:
    """Returns a writer that has the reader's metadata, but for the keys to drop."""
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")) and not drop(key):
            kinds: Any = field.types
            writer.add_key_value(key, field.contents(), *kinds)
    return writer


def copy_with(model: Path, path: Path, changes: Mapping[str, Value]) -> Path:
    """Writes a copy of `model` in which these keys are added or replaced."""
    reader = gguf.GGUFReader(model)
    writer = begin_copy(reader, path, lambda key: key in changes)
    for name, value in changes.items():
        add_value(writer, name, value)
    finish(writer, tensors_of(reader))
    return path
