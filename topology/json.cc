#include "topology/json.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "base/input.h"
#include "base/status.h"
#include "nlohmann/json.hpp"
#include "topology/complete.h"
#include "topology/smi_matrix.h"

namespace motley {
namespace {

using Json = nlohmann::ordered_json;
using Names = absl::Span<const char* const>;

constexpr int kVersion = 1;
constexpr int kMaxDepth = 32;
constexpr double kMaxCount = 1e6;
constexpr double kMaxRate = 1e18;
constexpr const char* kOrigins[] = {"guessed", "catalogue", "measured"};
constexpr const char* kCoreKinds[] = {"performance", "efficiency", "low-power"};

// Writer and Reader take the same calls, so each field is named once. A number
// goes from 0 to the limit that is given; an index may also be -1, or null.

void Fields(auto& io, Pcie& pcie) {
  io("generation", pcie.generation, 7);
  io("width", pcie.width, 32);
}

void Fields(auto& io, DeviceRates& rates) {
  io.Choice("origin", rates.origin, kOrigins);
  io("bytes_per_second", rates.bytes_per_second, kMaxRate);
  io("peak_bytes_per_second", rates.peak_bytes_per_second, kMaxRate);
  io("fp32_ops_per_second", rates.fp32_ops_per_second, kMaxRate);
  io("fp16_ops_per_second", rates.fp16_ops_per_second, kMaxRate);
  io("int8_ops_per_second", rates.int8_ops_per_second, kMaxRate);
  io("tensor_ops_per_second", rates.tensor_ops_per_second, kMaxRate);
  io("byte_code_cost", rates.byte_code_cost, 100.0);
  if (rates.byte_code_cost == 0) io.Refuse("byte_code_cost", "above 0");
}

void Fields(auto& io, Gpu& gpu) {
  io("name", gpu.name);
  io("uuid", gpu.uuid);
  io("bus_id", gpu.bus_id);
  io("sm", gpu.sm, kMaxCount);
  io("multiprocessors", gpu.multiprocessors, kMaxCount);
  io("memory_bytes", gpu.memory_bytes, kMaxMemoryBytes);
  io("pcie", gpu.pcie);
  io.Index("numa_node", gpu.numa_node);
  io("cpus", gpu.cpus, kMaxCpu);
  io("celsius", gpu.celsius, kMaxCount);
  io("rates", gpu.rates);
  io("upload_bytes_per_second", gpu.upload_bytes_per_second, kMaxRate);
}

void Fields(auto& io, GpuLink& link) {
  io("a", link.a, kMaxGpus);
  io("b", link.b, kMaxGpus);
  std::string kind = link.Name();
  io("kind", kind);
  if (!ParseLinkName(kind, link))
    io.Refuse("kind", "a name such as PIX or NV2");
  io("bytes_per_second", link.bytes_per_second, kMaxRate);
  io("measured", link.measured);
}

void Fields(auto& io, CpuCore& core) {
  io("cpus", core.cpus, kMaxCpu);
  if (core.cpus.empty()) io.Refuse("cpus", "a list of logical CPUs");
  io.Choice("kind", core.kind, kCoreKinds);
  io("speed", core.speed, 100);
  if (core.speed == 0) io.Refuse("speed", "above 0");
}

void Fields(auto& io, NumaNode& node) {
  io("index", node.index, kMaxCpu);
  io.Index("socket", node.socket);
  io("sockets", node.sockets, kMaxCpu);
  if (node.sockets == 0) io.Refuse("sockets", "above 0");
  io("cpu_name", node.cpu_name);
  io("memory_bytes", node.memory_bytes, kMaxMemoryBytes);
  io("cores", node.cores);
  io("rates", node.rates);
  io("core_bytes_per_second", node.core_bytes_per_second, kMaxRate);
}

void Fields(auto& io, Topology& topology) {
  io("gpus", topology.gpus);
  io("links", topology.links);
  io("numa_nodes", topology.nodes);
  io("usable_cores", topology.usable_cores, kMaxCount);
  io("memory_bytes", topology.memory_bytes, kMaxMemoryBytes);
  io("swap_bytes", topology.swap_bytes, kMaxMemoryBytes);
  io("notes", topology.notes);
}

class Writer {
 public:
  explicit Writer(Json& object) : object_(object) {}

  void operator()(const char* key, auto& value, double /*limit*/ = 0) {
    Write(value, object_[key]);
  }
  void Index(const char* key, int value) {
    object_[key] = value < 0 ? Json() : Json(value);
  }
  void Choice(const char* key, auto value, Names names) {
    object_[key] = names[static_cast<size_t>(value)];
  }
  void Refuse(const char* /*key*/, const char* /*wanted*/) {}

 private:
  template <typename T>
  static void Write(T& value, Json& out) {
    if constexpr (std::is_aggregate_v<T>) {
      Writer inner(out);
      Fields(inner, value);
    } else {
      out = value;
    }
  }

  template <typename T>
  static void Write(std::vector<T>& values, Json& out) {
    out = Json::array();
    for (T& value : values) Write(value, out.emplace_back());
  }

  Json& object_;
};

// A field that is absent or null keeps its value.
class Reader {
 public:
  Reader(const Json& object, std::string path, absl::Status& failure)
      : object_(object), path_(std::move(path)), failure_(failure) {}

  void operator()(const char* key, auto& value, double limit = 0) {
    const auto found = object_.find(key);
    if (found != object_.end() && !found->is_null()) {
      Read(*found, key, value, limit);
    }
  }
  void Index(const char* key, int& value) {
    value = -1;
    const auto found = object_.find(key);
    if (found != object_.end() && *found != -1) (*this)(key, value, kMaxCpu);
  }
  template <typename Enum>
  void Choice(const char* key, Enum& value, Names names) {
    std::string name = names[0];
    (*this)(key, name);
    const size_t index = std::ranges::find(names, name) - names.begin();
    if (index == names.size()) return Refuse(key, absl::StrJoin(names, " or "));
    value = static_cast<Enum>(index);
  }
  void Refuse(const std::string& key, const std::string& wanted) {
    failure_.Update(absl::InvalidArgumentError(
        absl::StrCat("`", path_, key, "` must be ", wanted, ".")));
  }

 private:
  template <typename T>
  void Read(const Json& in, const std::string& key, T& value, double limit) {
    if constexpr (std::is_aggregate_v<T>) {
      if (!in.is_object()) return Refuse(key, "an object");
      Reader inner(in, path_ + key + ".", failure_);
      Fields(inner, value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      if (!in.is_string()) return Refuse(key, "a string");
      value = in.get<std::string>();
      std::erase_if(value, absl::ascii_iscntrl);
    } else if constexpr (std::is_same_v<T, bool>) {
      if (!in.is_boolean()) return Refuse(key, "true or false");
      value = in.get<bool>();
    } else {
      constexpr bool kWhole = std::is_integral_v<T>;
      const double number = in.is_number() ? in.get<double>() : -1;
      if (number < 0 || number > limit ||
          (kWhole && number != std::floor(number))) {
        return Refuse(key, absl::StrFormat("a %snumber from 0 to %g",
                                           kWhole ? "whole " : "", limit));
      }
      value = static_cast<T>(number);
    }
  }

  template <typename T>
  void Read(const Json& in, const std::string& key, std::vector<T>& values,
            double limit) {
    if (!in.is_array()) return Refuse(key, "a list");
    for (size_t i = 0; i < in.size(); ++i) {
      Read(in[i], absl::StrCat(key, "[", i, "]"), values.emplace_back(), limit);
    }
  }

  const Json& object_;
  const std::string path_;
  absl::Status& failure_;
};

absl::Status CheckIndices(Topology& topology) {
  const int count = topology.gpus.size();
  if (count > kMaxGpus || std::ssize(topology.nodes) > kMaxCpu) {
    return absl::InvalidArgumentError("It has too many cards or nodes.");
  }
  for (GpuLink& link : topology.links) {
    if (link.a > link.b) std::swap(link.a, link.b);
    if (link.a < link.b && link.b < count) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "The link of %d and %d must join two of the %d cards, counted from 0.",
        link.a, link.b, count));
  }
  for (const NumaNode& node : topology.nodes) {
    if (topology.FindNode(node.index) == &node) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("Two NUMA nodes have the `index` %d.", node.index));
  }
  return absl::OkStatus();
}

}  // namespace

std::string TopologyToJson(const Topology& topology) {
  Json json = {{"version", kVersion}};
  Writer writer(json);
  Topology copy = topology;
  Fields(writer, copy);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

absl::StatusOr<Topology> TopologyFromJson(absl::string_view text) {
  if (JsonNestsDeeperThan(kMaxDepth, text)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("The JSON nests over %d deep, so it is not from "
                        "`motley topology --json`.",
                        kMaxDepth));
  }
  Json json;
  try {
    json = Json::parse(text.begin(), text.end());
  } catch (const Json::exception& error) {
    const absl::string_view what = error.what();
    return absl::InvalidArgumentError(absl::StrCat(
        "The JSON is damaged:", what.substr(what.find(']') + 1, 200)));
  }
  absl::Status failure;
  Reader reader(json, "", failure);
  int version = kVersion;
  reader("version", version, kMaxCount);
  if (version > kVersion) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "It is of version %d, and this motley reads version %d. Update motley.",
        version, kVersion));
  }
  if (!json.contains("gpus")) {
    return absl::InvalidArgumentError(
        "The JSON has no `gpus`, so it is not from `motley topology --json`.");
  }
  Topology topology;
  Fields(reader, topology);
  RETURN_IF_ERROR(failure);
  RETURN_IF_ERROR(CheckIndices(topology));
  return topology;
}

}  // namespace motley
