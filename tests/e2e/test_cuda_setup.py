"""How run.sh picks a CUDA toolkit and targets, with stand-ins for nvidia-smi, nvcc and conda."""

import shutil
import subprocess

import pytest

from support.checkout import Checkout, write_script
from support.programs import PATIENCE_SECONDS

# Its "motley" prints the CUDA options that it was built with.
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.22)
project(stand_in NONE)
set(options ${MOTLEY_CUDA_TARGETS})
if(NOT options STREQUAL none)
  list(APPEND options ${MOTLEY_NVCC} ${MOTLEY_NVCC_HOST})
  add_custom_command(OUTPUT kernels COMMAND ${MOTLEY_NVCC} --kernels COMMAND cmake -E touch kernels)
  add_custom_target(cuda ALL DEPENDS kernels)
endif()
file(CONFIGURE OUTPUT bin/motley CONTENT "#!/bin/sh\\necho '${options}'")
file(CHMOD ${PROJECT_BINARY_DIR}/bin/motley PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
"""

TARGETS = {
    "11.8": "35 50 52 60 61 70 75 80 86 89 90",
    "12.9": "50 52 60 61 70 75 80 86 89 90 100 120 121",
    "13.0": "75 80 86 89 90 100 120 121",
}

M10 = ("5.0", "Tesla M10")
P100 = ("6.0", "Tesla P100-PCIE-16GB")
P104 = ("6.1", "NVIDIA P104-100")
RTX3070 = ("8.6", "NVIDIA GeForce RTX 3070")

# It copies the nvcc that is beside it to the folder after -p.
CONDA = """
echo "conda $*" >>"$CALLS"
while [ "$1" != -p ]; do shift; done
[ -e "$2" ] && exit 1
mkdir -p "$2/bin" && cp "$0.nvcc" "$2/bin/nvcc"
"""


def write_nvcc(path, release, hosts="*", kernels="true"):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_script(
        path,
        f"""case $1 in
          --version) echo "Cuda compilation tools, release {release}, V{release}.1" ;;
          --list-gpu-code) printf 'sm_%s\\n' {TARGETS[release]} ;;
          -ccbin) echo probe >>"$CALLS"; case $2 in {hosts}) ;; *) exit 1 ;; esac ;;
          --kernels) {kernels} ;;
        esac""",
    )
    return path


class Machine:
    def __init__(self, folder):
        self.checkout = Checkout(folder)
        self.bin = self.checkout.bin
        self.usr_local = folder / "usr-local"
        self.home = folder / "home"
        self.conda_nvcc = self.home / ".cache/motley/cuda-12.9/bin/nvcc"
        (self.checkout.root / "CMakeLists.txt").write_text(CMAKE_LISTS)
        # The toolkits of the machine that runs the test must stay out of it.
        script = self.checkout.root / "scripts/cuda.sh"
        text = script.read_text().replace("/usr/local/", f"{self.usr_local}/")
        script.write_text(text.replace("/opt/", f"{folder}/"))
        for tool in ["cp", "sha256sum", "sort"]:
            (self.bin / tool).symlink_to(shutil.which(tool))
        write_script(self.bin / "c++", "echo 15")

    def plug(self, *cards, driver="580.65.06", knows_capability=True):
        full = "".join(f"echo '{driver}, {sm}, {name}'; " for sm, name in cards)
        names = "".join(f"echo '{driver}, {name}'; " for _, name in cards)
        if not knows_capability:
            full = """echo 'Field "compute_cap" is not a valid field to query.'; exit 2"""
        write_script(
            self.bin / "nvidia-smi",
            f"""case $1 in
              --query-gpu=driver_version,compute_cap,name) {full} ;;
              --query-gpu=driver_version,name) {names} ;;
            esac""",
        )

    def install(self, release, **habits):
        return write_nvcc(self.usr_local / f"cuda-{release}/bin/nvcc", release, **habits)

    def install_conda(self, name="micromamba", then=""):
        write_script(self.bin / name, CONDA + then)
        write_nvcc(self.bin / f"{name}.nvcc", "12.9")

    def calls(self, name):
        return [call for call in self.checkout.calls.read_text().splitlines() if name in call]

    def run(self, **overrides):
        env = {"PATH": self.bin, "CALLS": self.checkout.calls, "HOME": self.home} | overrides
        return subprocess.run(
            [self.checkout.root / "run.sh", "x"],
            env={name: str(value) for name, value in env.items()},
            input="",
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )


def built(result):
    """Returns the targets and the nvcc that the program was built with."""
    assert result.returncode == 0, result.stderr
    return result.stdout.strip().split(";")[:2]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    "nvidia_smi",
    [
        pytest.param(None, id="no driver"),
        pytest.param("echo 'NVIDIA-SMI has failed.'; exit 9", id="driver not loaded"),
        pytest.param("echo 'No devices were found'; exit 6", id="no card"),
    ],
)
def test_without_a_card_it_quietly_builds_for_the_cpu(machine, nvidia_smi):
    machine.install("13.0")
    machine.install_conda()
    if nvidia_smi:
        write_script(machine.bin / "nvidia-smi", nvidia_smi)
    assert built(machine.run()) == ["none"]
    assert machine.run().stderr == ""
    assert machine.calls("") == []


@pytest.mark.parametrize(
    ("cards", "driver", "targets", "release"),
    [
        pytest.param([RTX3070], "580.65.06", "86", "13.0", id="the first that will do"),
        pytest.param([RTX3070, P104, P100, P104], "580.65.06", "60,61,86", "12.9", id="old cards"),
        pytest.param([RTX3070], "550.54.14", "86", "12.9", id="driver before CUDA 13"),
        pytest.param([("14.0", "Future")], "700.1", "121", "13.0", id="PTX for an unknown card"),
        pytest.param([("[N/A]", "Shy")], "580.1", "52,60,61,70,75,86,90", "12.9", id="unnamed"),
    ],
)
def test_it_uses_an_installed_toolkit_that_suits(machine, cards, driver, targets, release):
    machine.plug(*cards, driver=driver)
    machine.install_conda()
    toolkits = {each: machine.install(each) for each in TARGETS}
    (machine.bin / "nvcc").symlink_to(toolkits["13.0"])
    assert built(machine.run()) == [targets, str(toolkits[release])]
    assert machine.run().stderr == ""
    assert machine.calls("") == ["probe"]


def test_it_finds_an_older_compiler_for_nvcc(machine):
    machine.plug(P100)
    machine.install("12.9", hosts="*/g++-13")
    for name in ["g++-14", "g++-13"]:
        write_script(machine.bin / name, f"echo {name}")
    assert machine.run().stdout.endswith("/g++-13\n")


@pytest.mark.parametrize("client", ["micromamba", "mamba", "conda"])
def test_it_takes_cuda_12_from_conda_forge_once(machine, client):
    machine.plug(P100, RTX3070)
    machine.install("13.0")
    machine.install_conda(client)
    assert built(machine.run()) == ["60,86", str(machine.conda_nvcc)]
    assert machine.run().stderr == ""
    [call] = machine.calls("conda ")
    assert "--override-channels -c conda-forge cuda-version=12.9 " in call


def test_an_interrupted_install_is_not_used_and_is_made_again(machine):
    machine.plug(P100)
    machine.install_conda(then="exit 130")
    assert built(machine.run()) == ["none"]
    assert machine.conda_nvcc.exists()
    machine.install_conda()
    assert built(machine.run()) == ["60", str(machine.conda_nvcc)]
    assert len(machine.calls("conda ")) == 2


def test_without_a_toolkit_it_says_why_and_what_to_install(machine):
    machine.plug(P100)
    machine.install("11.8")
    machine.install("12.9", hosts="none")
    machine.install("13.0")
    result = machine.run()
    assert built(result) == ["none"]
    for part in [
        "cuda-11.8/bin/nvcc is not the compiler of CUDA 12",
        "cuda-12.9/bin/nvcc lacks cuBLAS or refuses every g++",
        "cuda-13.0/bin/nvcc cannot build sm_60.",
        "Install CUDA Toolkit 12.9",
        "Going on with CPU workers",
    ]:
        assert part in result.stderr


def test_cuda_13_alone_builds_what_it_can(machine):
    machine.plug(P104, RTX3070)
    nvcc = machine.install("13.0")
    result = machine.run()
    assert built(result) == ["86", str(nvcc)]
    assert "need sm_61 are left out" in result.stderr
    assert "Install CUDA Toolkit 12.9" in result.stderr


def test_a_card_that_is_too_old_is_named_and_left_out(machine):
    machine.plug(M10, P100)
    machine.install("12.9")
    result = machine.run()
    assert built(result)[0] == "60"
    assert "Tesla M10 (sm_50) is left out" in result.stderr


def test_a_broken_card_does_not_hide_the_others(machine):
    broken = "echo 'Unable to determine the device handle for GPU0: Unknown Error'"
    write_script(machine.bin / "nvidia-smi", f"{broken}; echo '580.1, 6.1, P40'; exit 15")
    machine.install("12.9")
    assert built(machine.run())[0] == "61"


@pytest.mark.parametrize(("driver", "knows_capability"), [("470.256.02", False), ("515.1", True)])
def test_a_driver_that_is_too_old_is_named(machine, driver, knows_capability):
    machine.plug(P100, driver=driver, knows_capability=knows_capability)
    machine.install_conda()
    result = machine.run()
    assert built(result) == ["none"]
    assert f"P100-PCIE-16GB is left out: its driver is version {driver[:3]}," in result.stderr
    assert machine.calls("") == []


def test_the_build_follows_the_cards(machine):
    new = machine.install("13.0")
    machine.install_conda()
    assert built(machine.run()) == ["none"]
    machine.plug(RTX3070)
    assert built(machine.run()) == ["86", str(new)]
    machine.plug(RTX3070, P100)
    assert built(machine.run()) == ["60,86", str(machine.conda_nvcc)]


def test_the_environment_overrides_the_choice(machine, tmp_path):
    machine.plug(P100)
    usual = machine.install("12.9")
    other = write_nvcc(tmp_path / "other/nvcc", "12.9")
    assert built(machine.run(MOTLEY_NVCC=other)) == ["60", str(other)]
    assert built(machine.run(MOTLEY_CUDA_TARGETS="120,70")) == ["70,120", str(usual)]
    assert built(machine.run(MOTLEY_CUDA_TARGETS="all"))[0] == "52,60,61,70,75,86,90"
    assert built(machine.run(MOTLEY_CUDA_TARGETS="none")) == ["none"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"MOTLEY_CUDA_TARGETS": "sm_60"}, "Give numbers such as 60,61"),
        ({"MOTLEY_CUDA_TARGETS": "60"}, "Install CUDA Toolkit 12.9"),
        ({"MOTLEY_NVCC": "/no/nvcc"}, "/no/nvcc, which is no program"),
        ({"MOTLEY_NVCC": "true"}, "is not the compiler of CUDA 12"),
    ],
)
def test_an_override_that_cannot_be_met_is_an_error(machine, overrides, message):
    machine.plug(P100)
    result = machine.run(**overrides)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_failed_cuda_build_says_how_to_go_on(machine):
    machine.plug(P100)
    machine.install("12.9", kernels="false")
    result = machine.run()
    assert (result.returncode, result.stdout) == (1, "")
    assert "set MOTLEY_CUDA_TARGETS=none to go on" in result.stderr
    assert built(machine.run(MOTLEY_CUDA_TARGETS="none")) == ["none"]
