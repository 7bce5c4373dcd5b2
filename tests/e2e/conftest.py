"""Fixtures of the end-to-end tests, which run the programs in MOTLEY_BUILD_DIR (build/)."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from support.programs import BUILD_DIR, TRAINED_REPOSITORY, Motley
from support.tiny_models import Spec, TinyModel, tiny_spec, write_model

TRAINED_MODEL = f"{TRAINED_REPOSITORY}:F16"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--faults", type=int, default=6, help="how many a test of recovery causes")
    parser.addoption("--seed", type=int, default=1, help="of the chaos test")


@pytest.fixture(scope="session")
def build_dir() -> Path:
    return BUILD_DIR


@pytest.fixture(scope="session")
def test_bin() -> Path:
    """The folder of the programs that are built only for tests."""
    return BUILD_DIR / "tests" / "bin"


@pytest.fixture
def motley() -> Iterator[Motley]:
    """`motley.run("tokenize", path, stdin="text")`, `motley.serve(path, "-c", 256)`."""
    with Motley() as command:
        yield command


@pytest.fixture
def rig() -> Iterator[Callable[[str], Motley]]:
    """`rig("p100,p104:64M")` is the `motley` command on a machine with those cards."""
    with contextlib.ExitStack() as stack:
        yield lambda cards: stack.enter_context(Motley(cards))


@pytest.fixture(scope="module")
def module_motley() -> Iterator[Motley]:
    """The same, for a server that the tests of one file share."""
    with Motley() as command:
        yield command


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., TinyModel]:
    """`tiny_model("qwen35moe", "Q4_K", layers=2).path`. Files are shared: copy before changing."""

    @functools.cache
    def write(spec: Spec) -> TinyModel:
        return write_model(
            spec, tmp_path_factory.mktemp("model") / f"tiny-{spec.architecture}.gguf"
        )

    def get(*args: Any, **changes: Any) -> TinyModel:
        return write(tiny_spec(*args, **changes))

    return get


@pytest.fixture(scope="session")
def trained_model() -> Path:
    """A real chat model in F16. It is pulled once, into a store in the build folder."""
    store = BUILD_DIR / "test-models"
    if not any(store.rglob("*.gguf")):
        hub_settings = {name: value for name, value in os.environ.items() if name.startswith("HF_")}
        with Motley() as command:
            command.run(
                "pull",
                TRAINED_MODEL,
                env=hub_settings | {"MOTLEY_MODELS": str(store)},
                timeout=1800,
            )
    [path] = store.rglob("*.gguf")
    return path
