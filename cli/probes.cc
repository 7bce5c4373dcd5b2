#include "cli/probes.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <future>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/file_descriptor.h"
#include "base/status.h"
#include "base/units.h"
#include "cli/console.h"
#include "coordinator/supervisor/child_process.h"
#include "coordinator/supervisor/worker_programs.h"

namespace motley {
namespace {

constexpr absl::Duration kPatience = absl::Minutes(2);

// One run of a worker program, and what it prints.
class Probe {
 public:
  absl::Status Run(Invocation program, std::vector<std::string> arguments,
                   absl::Duration timeout = kPatience) const {
    if (!output_.valid() || !errors_.valid()) return SystemError("memfd");
    program.arguments = std::move(arguments);
    program.output_fd = output_.get();
    program.error_fd = errors_.get();
    absl::Status end = RunToEnd(std::move(program), timeout);
    const std::string said(absl::StripAsciiWhitespace(Contents(errors_)));
    if (end.ok() || absl::IsDeadlineExceeded(end) || said.empty()) return end;
    return absl::UnavailableError(said);
  }

  // Empty until its whole line is there. Any thread may call at any time.
  std::string Text(const std::string& name) const {
    std::vector<std::string> lines = absl::StrSplit(Contents(output_), '\n');
    lines.pop_back();
    for (absl::string_view line : lines) {
      if (absl::ConsumePrefix(&line, name + " ")) return std::string(line);
    }
    return "";
  }

  absl::StatusOr<double> Rate(const std::string& name) const {
    double rate = 0;
    if (absl::SimpleAtod(Text(name), &rate) && std::isfinite(rate) &&
        rate > 0) {
      return rate;
    }
    return absl::DataLossError(
        "The worker program printed no rates. Install it from the same build "
        "as this program.");
  }

 private:
  static std::string Contents(const FileDescriptor& file) {
    std::string text(64 * kKiB, '\0');
    text.resize(
        std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
    return text;
  }

  // Unlike pipes, these need no reader while the program runs.
  const FileDescriptor output_{memfd_create("motley-probe", MFD_CLOEXEC)};
  const FileDescriptor errors_{memfd_create("motley-errors", MFD_CLOEXEC)};
};

absl::StatusOr<DeviceRates> ProbeCores(absl::Span<const CpuCore> cores) {
  std::vector<std::string> arguments = {"probe", absl::StrCat(cores.size())};
  for (const CpuCore& core : cores) {
    arguments.push_back(absl::StrCat(core.cpus.front()));
  }
  const Probe probe;
  RETURN_IF_ERROR(probe.Run(WorkerInvocation({}), std::move(arguments)));
  DeviceRates rates = {.origin = RateOrigin::kMeasured};
  ASSIGN_OR_RETURN(rates.bytes_per_second, probe.Rate("bytes"));
  ASSIGN_OR_RETURN(rates.fp32_ops_per_second, probe.Rate("fp32"));
  ASSIGN_OR_RETURN(rates.int8_ops_per_second, probe.Rate("int8"));
  ASSIGN_OR_RETURN(rates.byte_code_cost, probe.Rate("byte_code_cost"));
  return rates;
}

double SpeedOf(absl::Span<const CpuCore> cores) {
  double speed = 0;
  for (const CpuCore& core : cores) speed += core.speed;
  return speed;
}

absl::Duration LinkPatience() {
  double seconds = 0;
  const bool set = absl::SimpleAtod(
      absl::NullSafeStringView(std::getenv("MOTLEY_LINK_SECONDS")), &seconds);
  return absl::Seconds(set && seconds > 0 && seconds <= 3600 ? seconds : 30);
}

// With at most `usable_cores` threads. `node` must have cores.
absl::Status MeasureNode(int usable_cores, NumaNode& node) {
  // The first core of each kind stands for the others.
  std::vector<CpuCore> cores = node.cores;
  ASSIGN_OR_RETURN(const DeviceRates alone, ProbeCores({cores.data(), 1}));
  for (size_t i = 1; i < cores.size(); ++i) {
    cores[i].speed = cores[i - 1].speed;
    if (cores[i].kind == cores[i - 1].kind) continue;
    ASSIGN_OR_RETURN(const DeviceRates own, ProbeCores({&cores[i], 1}));
    cores[i].speed =
        cores[0].speed * own.int8_ops_per_second / alone.int8_ops_per_second;
  }
  const auto used = absl::MakeConstSpan(cores).subspan(0, usable_cores);
  ASSIGN_OR_RETURN(DeviceRates rates,
                   used.size() == 1 ? alone : ProbeCores(used));
  rates.fp32_ops_per_second *= SpeedOf(cores) / SpeedOf(used);
  rates.int8_ops_per_second *= SpeedOf(cores) / SpeedOf(used);
  rates.bytes_per_second =
      std::max(rates.bytes_per_second, alone.bytes_per_second);
  rates.peak_bytes_per_second =
      std::max(rates.bytes_per_second, node.rates.peak_bytes_per_second);
  node.cores = std::move(cores);
  node.rates = rates;
  node.core_bytes_per_second = alone.bytes_per_second;
  return absl::OkStatus();
}

absl::Status MeasureCard(const internal::Card& card, Gpu& gpu) {
  const Probe probe;
  RETURN_IF_ERROR(probe.Run(CardInvocation(card), {"probe"}));
  ASSIGN_OR_RETURN(const double bytes, probe.Rate("bytes"));
  ASSIGN_OR_RETURN(const double fp32, probe.Rate("fp32"));
  ASSIGN_OR_RETURN(const double fp16, probe.Rate("fp16"));
  // The units that cuBLAS does not use keep their ratio to fp32.
  DeviceRates& rates = gpu.rates;
  rates.fp16_ops_per_second *= fp32 / rates.fp32_ops_per_second;
  rates.int8_ops_per_second *= fp32 / rates.fp32_ops_per_second;
  rates.fp32_ops_per_second = fp32;
  if (rates.tensor_ops_per_second > 0) rates.tensor_ops_per_second = fp16;
  if (gpu.sm == 60) rates.fp16_ops_per_second = fp16;
  rates.bytes_per_second = bytes;
  rates.peak_bytes_per_second = std::max(rates.peak_bytes_per_second, bytes);
  rates.origin = RateOrigin::kMeasured;
  if (card.link_bytes_per_second() > 0) {
    gpu.upload_bytes_per_second = card.link_bytes_per_second();
  }
  return absl::OkStatus();
}

}  // namespace

const internal::Card* UsableCard(const internal::CardList& cards,
                                 const Gpu& gpu) {
  for (const internal::Card& card : cards.cards()) {
    if (card.uuid() == gpu.uuid && card.problem().empty()) return &card;
  }
  return nullptr;
}

absl::Status MeasureDevices(const internal::CardList& cards,
                            Topology& topology) {
  absl::Status failure;
  for (NumaNode& node : topology.nodes) {
    if (node.cores.empty()) continue;
    const std::string name = absl::StrCat("NUMA node ", node.index);
    Tell("Measuring " + name);
    failure.Update(WithContext(MeasureNode(topology.usable_cores, node), name));
  }
  for (int i = 0; i < std::ssize(topology.gpus); ++i) {
    const std::string name = absl::StrCat("GPU", i);
    const internal::Card* card = UsableCard(cards, topology.gpus[i]);
    Tell(card != nullptr ? "Measuring " + name
                         : name + " cannot be used; `motley doctor` says why.");
    if (card == nullptr) continue;
    if (card->name().starts_with("Virtual ")) Tell("Its figures mean nothing.");
    failure.Update(WithContext(MeasureCard(*card, topology.gpus[i]), name));
  }
  return failure;
}

absl::Status FindNccl() {
  return Probe().Run({.path = CudaWorkerPath()}, {"nccl"});
}

absl::StatusOr<double> ProbeLink(const internal::Card& a,
                                 const internal::Card& b) {
  const absl::Duration patience = LinkPatience();
  const auto run = [&](const Probe& probe, const internal::Card& card,
                       const std::string& name) {
    Invocation program = CardInvocation(card);
    program.variables.push_back("MOTLEY_LINK_NAME=" + name);
    return probe.Run(std::move(program), {"probe", "link"}, patience);
  };
  const Probe sender;
  const Probe receiver;
  std::future<absl::Status> sent =
      std::async(std::launch::async, [&] { return run(sender, a, ""); });
  while (sent.wait_for(std::chrono::milliseconds(10)) !=
         std::future_status::ready) {
    if (!sender.Text("name").empty()) break;
  }
  const std::string name = sender.Text("name");
  absl::Status end = name.empty() ? absl::OkStatus() : run(receiver, b, name);
  // An end that waits for a failed one has less to say.
  const absl::Status other = sent.get();
  if (!other.ok() && (end.ok() || absl::IsDeadlineExceeded(end))) end = other;
  if (absl::IsDeadlineExceeded(end)) {
    return absl::DeadlineExceededError(absl::StrFormat(
        "The check did not finish within %s.", absl::FormatDuration(patience)));
  }
  RETURN_IF_ERROR(end);
  return receiver.Rate("bytes");
}

}  // namespace motley
