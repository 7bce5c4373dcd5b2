// virtual-rig: runs a command on a machine that seems to have the given cards.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tests/virtual_gpu/cards.h"

int main(int argc, char** argv) {
  if (argc < 4 || argv[2] != std::string_view("--")) {
    std::fputs(
        "Usage: virtual-rig CARD[:MEMORY],... -- COMMAND...\n"
        "For example: virtual-rig p100,p104:64M -- motley serve MODEL\n",
        stderr);
    return 2;
  }
  std::string error;
  motley::virtual_gpu::ParseCards(argv[1], error);
  if (!error.empty()) {
    std::fprintf(stderr, "virtual-rig: %s\n", error.c_str());
    return 2;
  }
  setenv("MOTLEY_VIRTUAL_CARDS", argv[1], 1);
  setenv("MOTLEY_CUDA_WORKER", MOTLEY_VIRTUAL_WORKER, 1);
  setenv("MOTLEY_NCCL", MOTLEY_VIRTUAL_NCCL, 0);
  setenv("MOTLEY_NVML", MOTLEY_VIRTUAL_NVML, 0);
  // The virtual GPU knows no other order.
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
  execvp(argv[3], argv + 3);
  std::fprintf(stderr, "virtual-rig: Cannot run %s: %m.\n", argv[3]);
  return 127;
}
