#include <chrono>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "base/units.h"
#include "kernels/cuda/cards.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/nccl_link.h"
#include "kernels/cuda/yardsticks.h"
#include "worker/probe/probe.h"
#include "worker/proof/link_check.h"
#include "worker/proof/stopwatch.h"

namespace motley {
namespace {

struct Scale {
  int64_t read_bytes;
  int width;  // Of square products, and of the rows that cross a link.
  int link_rows;
  double run_seconds;
};

constexpr Scale kReal = {512 * kMiB, 4096, 512, 0.1};
// Real sizes would take the virtual GPU hours.
constexpr Scale kTiny = {64 * kKiB, 64, 16, 0};

absl::Status PrintRate(const char* name, double work, const Scale& scale,
                       absl::StatusOr<std::unique_ptr<cuda::Yardstick>> made) {
  ASSIGN_OR_RETURN(const double seconds,
                   proof::TimeYardstick(scale.run_seconds, std::move(made)));
  std::cout << name << " " << work / seconds << "\n";
  return absl::OkStatus();
}

absl::Status ProbeCard(const Scale& scale) {
  RETURN_IF_ERROR(PrintRate("bytes", scale.read_bytes, scale,
                            cuda::MakeStreamingRead(0, scale.read_bytes)));
  const int size = scale.width;
  for (const bool half : {false, true}) {
    RETURN_IF_ERROR(
        PrintRate(half ? "fp16" : "fp32", 2.0 * size * size * size, scale,
                  cuda::MakeBlasProduct(0, {half, size, size, size})));
  }
  return absl::OkStatus();
}

// Both ends must make as many calls, so their number cannot adapt to the time.
absl::Status TimeLink(Backend& backend, PeerLink& link, const LinkEnd& end) {
  constexpr int kCopies = 16;
  Matrix rows = {nullptr, end.most_rows, end.width};
  const int64_t bytes = rows.size() * int64_t{sizeof(float)};
  ASSIGN_OR_RETURN(std::byte * memory, backend.Allocate(bytes));
  rows.data = reinterpret_cast<float*>(memory);
  backend.Clear(rows);
  std::chrono::duration<double> time = {};
  // The first copy only brings the ends into step.
  for (const int copies : {1, kCopies}) {
    const auto start = std::chrono::steady_clock::now();
    for (int copy = 0; copy < copies; ++copy) {
      end.rank == 0 ? link.Send(rows) : link.Receive(rows);
    }
    RETURN_IF_ERROR(backend.Finish());
    time = std::chrono::steady_clock::now() - start;
  }
  std::cout << "bytes " << kCopies * bytes / time.count() << "\n";
  return absl::OkStatus();
}

absl::Status ProbeLink(const Scale& scale) {
  RETURN_IF_ERROR(cuda::StartNccl(/*across_hosts=*/false).status());
  const char* given = std::getenv("MOTLEY_LINK_NAME");
  const bool leads = given == nullptr || *given == '\0';
  const LinkEnd end = {leads ? 0 : 1, 2, scale.width, scale.link_rows};
  std::string name = leads ? "" : absl::HexStringToBytes(given);
  if (leads) {
    ASSIGN_OR_RETURN(name, cuda::NameNcclLink());
    std::cout << "name " << absl::BytesToHexString(name) << "\n" << std::flush;
  }
  ASSIGN_OR_RETURN(const auto backend, MakeCudaBackend({}));
  RETURN_IF_ERROR(backend->ReserveWorkspace({}));
  ASSIGN_OR_RETURN(const auto link, cuda::JoinNcclLink(name, end, *backend));
  absl::Status verdict = CheckLink(*backend, *link, end, /*sends=*/true);
  // The other end may have seen nothing wrong, and would wait for this one.
  if (verdict.ok() || absl::IsDataLoss(verdict)) {
    verdict.Update(TimeLink(*backend, *link, end));
  }
  return verdict;
}

absl::Status Probe(bool link) {
  ASSIGN_OR_RETURN(const bool is_virtual, cuda::IsVirtual(0));
  const Scale& scale = is_virtual ? kTiny : kReal;
  return link ? ProbeLink(scale) : ProbeCard(scale);
}

}  // namespace

int RunCardProbe(int argc, char** argv) {
  const absl::Status status = Probe(argc > 2 && argv[2] == std::string("link"));
  std::cerr << status.message();
  std::cout.flush();
  // NCCL's threads are still running, and cannot be stopped safely.
  std::_Exit(status.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace motley
