#include "kernels/cuda/compatibility.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/cuda/arch.h"

namespace motley::cuda {
namespace {

constexpr int kOldestSm = 52;
constexpr int kOldestSmWithPtx = 70;
constexpr int kOldestSmOfCuda13 = 75;

std::string VersionText(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

// Machine code also runs on later cards of its major version. But sm_60's would
// start on an sm_61 card and do nothing, as it has only its own Arch's loops.
bool RunsOn(int target, int sm) {
  return target / 10 == sm / 10 && target <= sm && ArchOf(target) == ArchOf(sm);
}

}  // namespace

std::string DriverProblem(const Software& software) {
  // Any driver of the toolkit's major version runs its machine code.
  const int major = software.toolkit / 1000;
  if (software.driver / 1000 >= major) return "";
  return absl::StrFormat(
      "The NVIDIA driver is for CUDA %s, and this build needs %d.0 or later. "
      "Update the driver; 580 is the last for Maxwell, Pascal and Volta cards.",
      VersionText(software.driver), major);
}

std::string CardProblem(int sm, const Software& software) {
  if (sm < kOldestSm) {
    return absl::StrFormat(
        "It is too old: sm_%d, where motley needs sm_%d or later. Use a card "
        "from the GTX 900 series on.",
        sm, kOldestSm);
  }
  const std::vector<int>& targets = software.targets;
  if (std::ranges::any_of(targets, [&](int t) { return RunsOn(t, sm); })) {
    return "";
  }
  const std::string rebuild = absl::StrCat(
      "again with ./run.sh, which compiles for the cards that are present",
      sm < kOldestSmOfCuda13 ? "; this one needs CUDA 12, not 13." : ".");
  const int ptx = std::ranges::max(targets);
  if (ptx < kOldestSmWithPtx || ptx > sm) {
    return absl::StrFormat(
        "This build has no code for sm_%d, only for sm_%s. Build %s", sm,
        absl::StrJoin(targets, ", sm_"), rebuild);
  }
  if (software.driver >= software.toolkit) return "";
  return absl::StrFormat(
      "This build has only PTX for sm_%d, from CUDA %s, which a driver for "
      "CUDA %s cannot compile. Update the driver, or build %s",
      sm, VersionText(software.toolkit), VersionText(software.driver), rebuild);
}

}  // namespace motley::cuda
