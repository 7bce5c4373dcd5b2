#include "kernels/cpu/cpu_backend.h"
#include "worker/worker_process.h"

int main(int argc, char** argv) {
  return motley::RunWorkerProcess(
      argc, argv, [](const motley::internal::WorkerPlan& plan) {
        return motley::MakeCpuBackend(plan.cpu().kernels(),
                                      plan.cpu().threads());
      });
}
