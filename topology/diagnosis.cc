#include "topology/diagnosis.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/machine.h"
#include "base/units.h"
#include "topology/catalogue.h"
#include "topology/throttling.h"
#include "topology/wording.h"

namespace motley {
namespace {

using enum Finding::Severity;

constexpr int kLastDriverBeforeTuring = 580;
constexpr int kTuring = 75;
constexpr Pcie kAmpleLink = {3, 16};

class Doctor {
 public:
  explicit Doctor(const Evidence& evidence)
      : evidence_(evidence), driver_(evidence.driver.value_or(Driver())) {}

  std::vector<Finding> Examine() && {
    ExamineDriver();
    for (const BusCard& card : evidence_.bus) {
      const auto is_it = [&](const DriverCard& each) {
        return each.gpu.bus_id == card.bus_id;
      };
      if (std::ranges::none_of(driver_.cards, is_it)) ExamineMissing(card);
    }
    for (const DriverCard& card : driver_.cards) ExamineCard(card);
    ExamineMemory();
    return std::move(findings_);
  }

 private:
  void Add(Finding::Severity severity, std::string text,
           std::string remedy = "") {
    findings_.push_back(
        {severity, subject_, std::move(text), std::move(remedy)});
  }

  void AddTooOld() {
    Add(kWarning, "It is too old for motley, and is left out.",
        "It can still drive a display; to compute, use a GTX 900 or later.");
  }

  void ExamineDriver() {
    subject_ = "Driver";
    const absl::Status& status = evidence_.driver.status();
    if (status.ok()) {
      Add(kOk, absl::StrCat("Version ", driver_.version, "."));
    } else if (evidence_.module_version.empty() &&
               !absl::IsDeadlineExceeded(status)) {
      if (evidence_.bus.empty()) {
        Add(kOk, "There is no NVIDIA card, so models run on the CPU.");
      }
    } else if (absl::IsNotFound(status)) {
      Add(kProblem,
          "The kernel module is loaded, but the driver's libraries are "
          "missing.",
          absl::StrCat("Install those of version ", evidence_.module_version,
                       ". Start a container with `--gpus all`."));
    } else {
      Add(kProblem,
          absl::StrCat("NVML does not start: ", status.message(), "."),
          "After an update of the driver, restart the machine. If that does "
          "not help, `sudo dmesg | grep NVRM` has the cause.");
    }
    for (const std::string& failure : driver_.failures) {
      Add(kProblem, absl::StrCat("A card does not answer: ", failure, "."),
          "Check its power cables, its riser and its cooling, and restart the "
          "machine.");
    }
  }

  // A card that is on the bus, and that NVML does not list.
  void ExamineMissing(const BusCard& card) {
    const int sm = SmOfPciDevice(card.device_id);
    const Gpu unlisted = {.name = absl::StrFormat("%s card 10de:%04x",
                                                  ArchitectureName(sm),
                                                  card.device_id)};
    subject_ = absl::StrCat(
        CatalogueGpuWithPciId(card.device_id).value_or(unlisted).name, " at ",
        card.bus_id);
    const std::string install =
        sm < kTuring ? "NVIDIA's driver 580, the last for this card, with the "
                       "closed kernel module"
                     : "NVIDIA's driver";
    const int64_t branch =
        std::strtol(evidence_.module_version.c_str(), nullptr, 10);
    if (sm < kOldestUsableSm) {
      AddTooOld();
    } else if (card.driver == "nouveau") {
      Add(kProblem, "nouveau has it, and has no CUDA.",
          absl::StrCat("Put `blacklist nouveau` in a file in /etc/modprobe.d, "
                       "install ",
                       install, ", rebuild the initramfs and restart."));
    } else if (card.driver.empty() && sm < kTuring &&
               branch > kLastDriverBeforeTuring) {
      Add(kProblem,
          absl::StrFormat("Driver %s has dropped %s cards.",
                          evidence_.module_version, ArchitectureName(sm)),
          absl::StrCat("Install ", install, "."));
    } else if (card.driver.empty()) {
      Add(kProblem, "It is on the bus, but no driver has it.",
          absl::StrCat("Install ", install,
                       ". If you have, see `sudo dmesg | grep NVRM`: Secure "
                       "Boot may refuse the module, and a Tesla needs Above 4G "
                       "Decoding in the firmware."));
    } else if (card.driver != "nvidia") {
      Add(kWarning, absl::StrCat(card.driver, " has it, so CUDA cannot."),
          "Unless it is meant for a virtual machine, bind it to `nvidia`.");
    } else if (evidence_.driver.ok() && driver_.failures.empty()) {
      Add(kWarning, "The driver has it, but does not show it to this process.",
          "Start a container with `--gpus all`. Elsewhere, see `sudo dmesg | "
          "grep NVRM`.");
    }
  }

  void ExamineCard(const DriverCard& card) {
    const Gpu& gpu = card.gpu;
    subject_ = absl::StrCat(gpu.name, " at ", gpu.bus_id);
    if (gpu.sm > 0 && gpu.sm < kOldestUsableSm) return AddTooOld();
    const size_t before = findings_.size();
    ExamineLink(gpu);
    const CardCondition& now = card.condition;
    if (const std::optional<Throttling> throttling = ThrottlingOf(now)) {
      Add(throttling->is_fault ? kProblem : kWarning,
          absl::StrCat("It is ", throttling->text, "."), throttling->remedy);
    } else if (now.celsius >= kHotCelsius) {
      Add(kWarning,
          absl::StrCat("It is at ", now.celsius, " °C, close to throttling."),
          "Give it more air: a passive card needs a fan ducted through it.");
    } else if (HasLoweredLimit(now)) {
      Add(kWarning,
          absl::StrFormat("Its power limit is %d of %d W, which slows prompts.",
                          now.limit_watts, now.default_watts),
          absl::StrFormat("If the cooling allows, run `sudo nvidia-smi -i %s "
                          "-pl %d`.",
                          gpu.bus_id, now.default_watts));
    }
    if (!card.persistent.value_or(true)) {
      Add(kWarning, "Persistence mode is off, so each start waits for it.",
          "Run `sudo nvidia-smi -pm 1`, or enable nvidia-persistenced.");
    }
    if (findings_.size() > before) return;
    Add(kOk, Listed({MemoryAndArchitecture(gpu), PcieText(gpu.pcie)}) + ".");
  }

  void ExamineLink(const Gpu& gpu) {
    // A cut-down card may claim all the lanes of its chip, so sysfs is second.
    Pcie best = CatalogueGpu(gpu.name).value_or(Gpu()).pcie;
    const auto on_bus =
        std::ranges::find(evidence_.bus, gpu.bus_id, &BusCard::bus_id);
    if (best.width == 0 && on_bus != evidence_.bus.end()) {
      best = on_bus->best_link;
    }
    const double rate = gpu.pcie.BytesPerSecond();
    const std::string narrow =
        absl::StrCat("Its link is narrow: ", PcieText(gpu.pcie));
    const auto timed = evidence_.uploads.find(gpu.uuid);
    if (rate == 0) return;  // As in a virtual machine.
    if (rate < std::min(best.BytesPerSecond(), kAmpleLink.BytesPerSecond())) {
      Add(kWarning, absl::StrCat(narrow, ", of ", PcieText(best), "."),
          absl::StrCat(gpu.pcie.width < best.width
                           ? "Reseat it, or use a wider slot and no riser."
                           : "Use a newer slot, or raise this one's "
                             "generation in the firmware.",
                       " A split by layers loses little; one by tensor, and "
                       "streamed experts, lose much."));
    } else if (rate < kAmpleLink.BytesPerSecond() / 3) {
      Add(kWarning, narrow + ".",
          "No slot would help. Let it hold whole layers, and have a card with "
          "a wider link stream experts.");
    } else if (timed != evidence_.uploads.end() && timed->second < rate / 3) {
      Add(kWarning,
          absl::StrFormat("Its link is %s, but copies get only %s of %s.",
                          PcieText(gpu.pcie), RateText(timed->second),
                          RateText(rate)),
          "The slot may lie behind the chipset. Use one wired to the CPU.");
    }
  }

  void ExamineMemory() {
    constexpr int64_t kLeastMemoryBytes = 4 * kGiB;
    // The kernel's default. CUDA pins memory without regard to this limit.
    constexpr int64_t kLeastLockableBytes = 8 * kMiB;
    subject_ = "Memory";
    int64_t card_bytes = 0;
    for (const DriverCard& card : driver_.cards) {
      if (card.gpu.sm >= kOldestUsableSm) card_bytes += card.gpu.memory_bytes;
    }
    const std::string ram = FormatBytes(evidence_.memory_bytes) + " of RAM";
    if (evidence_.model_bytes > evidence_.memory_bytes + card_bytes) {
      Add(kProblem,
          absl::StrFormat("The model has %s, and there are only %s and %s on "
                          "cards.",
                          FormatBytes(evidence_.model_bytes), ram,
                          FormatBytes(card_bytes)),
          "Take a smaller quant, add RAM, or raise the container's limit.");
    } else if (evidence_.memory_bytes < kLeastMemoryBytes) {
      Add(kWarning, absl::StrCat("There are only ", ram, "."),
          "All but small models need more. Add RAM, or raise the container's "
          "limit.");
    } else {
      Add(kOk, absl::StrCat(
                   ram, ", and ",
                   evidence_.lockable_bytes < evidence_.memory_bytes
                       ? "a limit of " + FormatBytes(evidence_.lockable_bytes)
                       : "no limit",
                   " on locked memory."));
    }
    if (card_bytes > 0 && evidence_.lockable_bytes < kLeastLockableBytes) {
      Add(kWarning,
          absl::StrCat("The limit on locked memory is ",
                       FormatBytes(evidence_.lockable_bytes),
                       ", too little for NCCL's buffers on an RDMA network."),
          "Use `ulimit -l unlimited`, systemd's LimitMEMLOCK=infinity or "
          "Docker's `--ulimit memlock=-1`.");
    }
  }

  const Evidence& evidence_;
  const Driver driver_;
  std::string subject_;
  std::vector<Finding> findings_;
};

}  // namespace

Evidence GatherEvidence() {
  rlimit lockable = {};
  getrlimit(RLIMIT_MEMLOCK, &lockable);
  Evidence evidence = {
      .bus = CardsOnBus(SysfsPath()),
      .driver = AskDriver(),
      .memory_bytes = ThisMachine().memory_bytes,
      .lockable_bytes = static_cast<int64_t>(std::min<rlim_t>(
          lockable.rlim_cur, std::numeric_limits<int64_t>::max()))};
  std::ifstream(SysfsPath() + "/module/nvidia/version") >>
      evidence.module_version;
  return evidence;
}

std::vector<Finding> Diagnose(const Evidence& evidence) {
  return Doctor(evidence).Examine();
}

}  // namespace motley
