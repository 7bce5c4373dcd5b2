#include "kernels/cpu/cpu_backend.h"
#include "worker/probe/probe.h"
#include "worker/worker_process.h"

int main(int argc, char** argv) {
  if (argc > 1 && argv[1] == absl::string_view("probe")) {
    return motley::RunCpuProbe(argc, argv);
  }
  return motley::RunWorkerProcess(
      argc, argv, [](const motley::internal::WorkerPlan& plan) {
        return motley::MakeCpuBackend(plan.cpu().kernels(),
                                      plan.cpu().threads());
      });
}
