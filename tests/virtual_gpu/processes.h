#ifndef MOTLEY_TESTS_VIRTUAL_GPU_PROCESSES_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_PROCESSES_H_

#include <cuda_runtime.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "tests/virtual_gpu/virtual_gpu.h"

namespace motley::virtual_gpu {

// Runs `body(rank)` in a process for each of the first `ranks` of `cards`,
// which sees only its own. Returns their wait statuses: 0 unless an expectation
// failed or a fault came. Once one has failed, the others are killed.
inline std::vector<int> OnEachCard(const char* cards, int ranks,
                                   const std::function<void(int)>& body) {
  std::fflush(nullptr);
  std::vector<pid_t> pids;
  for (int rank = 0; rank < ranks; ++rank) {
    if (pids.emplace_back(fork()) != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("CUDA_VISIBLE_DEVICES", std::to_string(rank).c_str(), 1);
    Install(cards);
    cudaSetDevice(0);
    body(rank);
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  std::vector<int> statuses(ranks);
  for (int left = ranks; left > 0; --left) {
    int status = 0;
    const pid_t ended = wait(&status);
    for (int rank = 0; rank < ranks; ++rank) {
      if (pids[rank] == ended) {
        statuses[rank] = status;
        pids[rank] = 0;
      } else if (status != 0 && pids[rank] > 0) {
        kill(pids[rank], SIGKILL);
      }
    }
  }
  return statuses;
}

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_PROCESSES_H_
