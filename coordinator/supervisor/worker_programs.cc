#include "coordinator/supervisor/worker_programs.h"

#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace motley {
namespace {

std::string BesideThisProgram(const char* name) {
  std::error_code unreadable;
  return std::filesystem::read_symlink("/proc/self/exe", unreadable)
      .replace_filename(name);
}

std::string CpuWorkerPath() { return BesideThisProgram("motley-worker-cpu"); }

}  // namespace

std::string NamedCudaWorker() {
  const char* path = std::getenv("MOTLEY_CUDA_WORKER");
  return path != nullptr ? path : "";
}

std::string CudaWorkerPath() {
  const std::string named = NamedCudaWorker();
  return named.empty() ? BesideThisProgram("motley-worker-cuda") : named;
}

Invocation CardInvocation(const internal::Card& card) {
  return {.path = CudaWorkerPath(),
          .variables = {"CUDA_VISIBLE_DEVICES=" + card.uuid()}};
}

Invocation WorkerInvocation(const internal::WorkerPlan& worker) {
  if (worker.has_cuda()) return CardInvocation(worker.cuda().card());
  return {.path = CpuWorkerPath()};
}

std::vector<FileStamp> StampWorkerPrograms() {
  return {FileStamp(CpuWorkerPath()), FileStamp(CudaWorkerPath())};
}

}  // namespace motley
