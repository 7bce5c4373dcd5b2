#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/units.h"
#include "topology/catalogue.h"
#include "topology/names.h"

namespace motley {
namespace {

struct Model {
  absl::string_view key;
  absl::string_view name;
  int sm;
  int multiprocessors;
  int boost_megahertz;
  int gib;
  int gigabytes_per_second;
  int tensor_teraflops;  // Dense, with sums in fp32.
  Pcie pcie;
  int nvlinks;
  int pci_device;  // Of its most usual variant; 0 if not known.
};

// Of the variants of one model, the first stands for those that are not listed.
// clang-format off
constexpr Model kModels[] = {
  //                                               sm  SMs   MHz GiB  GB/s   TC  PCIe    NV  id
  {"gtx960",       "GeForce GTX 960",              52,   8, 1178,  2,  112,   0, {3, 16},  0, 0x1401},
  {"gtx960-4",     "GeForce GTX 960",              52,   8, 1178,  4,  112,   0, {3, 16},  0, 0},
  {"m40",          "Tesla M40",                    52,  24, 1114, 24,  288,   0, {3, 16},  0, 0x17fd},
  {"p100",         "Tesla P100-PCIE-16GB",         60,  56, 1328, 16,  732,   0, {3, 16},  4, 0x15f8},
  {"p100-12",      "Tesla P100-PCIE-12GB",         60,  56, 1328, 12,  549,   0, {3, 16},  0, 0x15f7},
  {"p100-sxm2",    "Tesla P100-SXM2-16GB",         60,  56, 1480, 16,  732,   0, {3, 16},  4, 0x15f9},
  {"p4",           "Tesla P4",                     61,  20, 1063,  8,  192,   0, {3, 16},  0, 0x1bb3},
  {"p40",          "Tesla P40",                    61,  30, 1531, 24,  346,   0, {3, 16},  0, 0x1b38},
  {"p104",         "P104-100",                     61,  15, 1733,  8,  320,   0, {1,  4},  0, 0x1b87},
  {"p104-4",       "P104-100",                     61,  15, 1733,  4,  320,   0, {1,  4},  0, 0},
  {"p106",         "P106-100",                     61,  10, 1709,  6,  192,   0, {1, 16},  0, 0x1c07},
  {"gtx1060",      "GeForce GTX 1060 6GB",         61,  10, 1708,  6,  192,   0, {3, 16},  0, 0x1c03},
  {"gtx1070",      "GeForce GTX 1070",             61,  15, 1683,  8,  256,   0, {3, 16},  0, 0x1b81},
  {"gtx1080",      "GeForce GTX 1080",             61,  20, 1733,  8,  320,   0, {3, 16},  0, 0x1b80},
  {"gtx1080ti",    "GeForce GTX 1080 Ti",          61,  28, 1582, 11,  484,   0, {3, 16},  0, 0x1b06},
  {"v100",         "Tesla V100-PCIE-16GB",         70,  80, 1370, 16,  900, 112, {3, 16},  6, 0x1db4},
  {"v100-32",      "Tesla V100-PCIE-32GB",         70,  80, 1370, 32,  900, 112, {3, 16},  6, 0x1db6},
  {"v100-sxm2",    "Tesla V100-SXM2-16GB",         70,  80, 1530, 16,  900, 125, {3, 16},  6, 0x1db1},
  {"v100-sxm2-32", "Tesla V100-SXM2-32GB",         70,  80, 1530, 32,  900, 125, {3, 16},  6, 0x1db5},
  {"t4",           "Tesla T4",                     75,  40, 1590, 16,  320,  65, {3, 16},  0, 0x1eb8},
  {"gtx1660ti",    "GeForce GTX 1660 Ti",          75,  24, 1770,  6,  288,   0, {3, 16},  0, 0x2182},
  {"rtx2060",      "GeForce RTX 2060",             75,  30, 1680,  6,  336,  26, {3, 16},  0, 0x1f08},
  {"rtx2070",      "GeForce RTX 2070",             75,  36, 1620,  8,  448,  30, {3, 16},  0, 0x1f02},
  {"rtx2080",      "GeForce RTX 2080",             75,  46, 1710,  8,  448,  40, {3, 16},  1, 0x1e82},
  {"rtx2080ti",    "GeForce RTX 2080 Ti",          75,  68, 1545, 11,  616,  54, {3, 16},  2, 0x1e04},
  {"a100",         "A100-PCIE-40GB",               80, 108, 1410, 40, 1555, 312, {4, 16}, 12, 0x20f1},
  {"a100-80",      "A100 80GB PCIe",               80, 108, 1410, 80, 1935, 312, {4, 16}, 12, 0x20b5},
  {"a100-sxm4-80", "A100-SXM4-80GB",               80, 108, 1410, 80, 2039, 312, {4, 16}, 12, 0x20b2},
  {"rtx3060",      "GeForce RTX 3060",             86,  28, 1777, 12,  360,  25, {4, 16},  0, 0x2504},
  {"rtx3060-8",    "GeForce RTX 3060",             86,  28, 1777,  8,  240,  25, {4, 16},  0, 0},
  {"rtx3060ti",    "GeForce RTX 3060 Ti",          86,  38, 1665,  8,  448,  32, {4, 16},  0, 0x2486},
  {"rtx3070",      "GeForce RTX 3070",             86,  46, 1725,  8,  448,  41, {4, 16},  0, 0x2484},
  {"rtx3080",      "GeForce RTX 3080",             86,  68, 1710, 10,  760,  60, {4, 16},  0, 0x2206},
  {"rtx3080ti",    "GeForce RTX 3080 Ti",          86,  80, 1665, 12,  912,  68, {4, 16},  0, 0x2208},
  {"rtx3090",      "GeForce RTX 3090",             86,  82, 1695, 24,  936,  71, {4, 16},  4, 0x2204},
  {"rtx3090ti",    "GeForce RTX 3090 Ti",          86,  84, 1860, 24, 1008,  80, {4, 16},  4, 0x2203},
  {"a10",          "A10",                          86,  72, 1695, 24,  600, 125, {4, 16},  0, 0x2236},
  {"a40",          "A40",                          86,  84, 1740, 48,  696, 150, {4, 16},  4, 0x2235},
  {"a6000",        "RTX A6000",                    86,  84, 1800, 48,  768, 155, {4, 16},  4, 0x2230},
  {"rtx4060",      "GeForce RTX 4060",             89,  24, 2460,  8,  272,  30, {4,  8},  0, 0},
  {"rtx4060ti",    "GeForce RTX 4060 Ti",          89,  34, 2535,  8,  288,  44, {4,  8},  0, 0x2803},
  {"rtx4060ti-16", "GeForce RTX 4060 Ti",          89,  34, 2535, 16,  288,  44, {4,  8},  0, 0},
  {"rtx4070",      "GeForce RTX 4070",             89,  46, 2475, 12,  504,  58, {4, 16},  0, 0x2786},
  {"rtx4070ti",    "GeForce RTX 4070 Ti",          89,  60, 2610, 12,  504,  80, {4, 16},  0, 0x2782},
  {"rtx4080",      "GeForce RTX 4080",             89,  76, 2505, 16,  717,  97, {4, 16},  0, 0x2704},
  {"rtx4090",      "GeForce RTX 4090",             89, 128, 2520, 24, 1008, 165, {4, 16},  0, 0x2684},
  {"l4",           "L4",                           89,  58, 2040, 24,  300, 121, {4, 16},  0, 0x27b8},
  {"l40s",         "L40S",                         89, 142, 2520, 48,  864, 362, {4, 16},  0, 0},
  {"h100",         "H100 80GB HBM3",               90, 132, 1980, 80, 3352, 989, {5, 16}, 18, 0x2330},
  {"h100-pcie",    "H100 PCIe",                    90, 114, 1755, 80, 2000, 756, {5, 16}, 12, 0x2331},
  {"rtx5060ti-16", "GeForce RTX 5060 Ti",         120,  36, 2572, 16,  448,  47, {5,  8},  0, 0},
  {"rtx5070",      "GeForce RTX 5070",            120,  48, 2512, 12,  672,  62, {5, 16},  0, 0},
  {"rtx5070ti",    "GeForce RTX 5070 Ti",         120,  70, 2452, 16,  896,  88, {5, 16},  0, 0},
  {"rtx5080",      "GeForce RTX 5080",            120,  84, 2617, 16,  960, 113, {5, 16},  0, 0},
  {"rtx5090",      "GeForce RTX 5090",            120, 170, 2407, 32, 1792, 210, {5, 16},  0, 0},
};
// clang-format on

// It holds from its sm up to the next one's.
struct Architecture {
  int sm;
  absl::string_view name;
  // Multiply-adds of one multiprocessor in a cycle.
  int fp32, fp16, int8;
  double nvlink_gigabytes_per_second;
  absl::string_view middling;  // The key of a card that stands for the unknown.
};

constexpr Architecture kArchitectures[] = {
    {0, "", 128, 0, 0, 25, "gtx1060"},
    {10, "Tesla", 8, 0, 0, 0, "gtx960"},
    {20, "Fermi", 32, 0, 0, 0, "gtx960"},
    {30, "Kepler", 192, 0, 0, 0, "gtx960"},
    {50, "Maxwell", 128, 0, 0, 0, "gtx960"},
    {60, "Pascal", 64, 128, 0, 20, "p100-12"},
    {61, "Pascal", 128, 2, 512, 0, "gtx1060"},
    {70, "Volta", 64, 128, 256, 25, "v100"},
    {75, "Turing", 64, 128, 256, 25, "rtx2060"},
    {80, "Ampere", 64, 256, 256, 25, "a100"},
    {86, "Ampere", 128, 128, 256, 14.062, "rtx3060"},
    {89, "Ada", 128, 128, 256, 0, "rtx4070"},
    {90, "Hopper", 128, 256, 256, 25, "h100-pcie"},
    {100, "Blackwell", 128, 256, 256, 50, "h100"},
    {120, "Blackwell", 128, 128, 256, 0, "rtx5070"},
};

// A P100 delivers 605 of its 732 GB/s.
constexpr double kSustainedPart = 0.83;

const Architecture& ArchitectureOf(int sm) {
  return *std::prev(std::ranges::upper_bound(kArchitectures, std::max(sm, 0),
                                             {}, &Architecture::sm));
}

// "Tesla V100-SXM2-32GB" is the model "v100", not in a slot, with 32 GiB.
struct ParsedName {
  std::string model;
  std::optional<bool> in_slot;
  int gib = 0;
};

ParsedName Parse(absl::string_view name) {
  constexpr absl::string_view kBrands[] = {"nvidia", "geforce", "tesla",
                                           "virtual"};
  ParsedName parsed;
  const std::string lower = absl::AsciiStrToLower(name);
  for (absl::string_view word : absl::StrSplit(lower, absl::ByAnyChar(" -_"))) {
    absl::string_view number = word;
    if (word == "pcie") {
      parsed.in_slot = true;
    } else if (absl::StartsWith(word, "sxm") || absl::StartsWith(word, "hbm")) {
      parsed.in_slot = false;
    } else if (int gib = 0; absl::ConsumeSuffix(&number, "gb") &&
                            absl::SimpleAtoi(number, &gib)) {
      parsed.gib = gib;
    } else if (!parsed.in_slot && parsed.gib == 0 &&
               std::ranges::count(kBrands, word) == 0) {
      absl::StrAppend(&parsed.model, word);
    }
  }
  return parsed;
}

const Model* FindByKey(absl::string_view name) {
  const std::string wanted = Squeezed(name);
  for (const Model& model : kModels) {
    for (const char* family : {"", "rtx", "gtx"}) {
      if (Squeezed(model.key) == family + wanted) return &model;
    }
  }
  return nullptr;
}

// Of a model's variants, takes the one that agrees in memory, and then in form.
const Model* FindByName(absl::string_view name, int64_t memory_bytes) {
  const ParsedName wanted = Parse(name);
  const int64_t bytes = wanted.gib > 0 ? wanted.gib * kGiB : memory_bytes;
  const Model* best = nullptr;
  int best_score = -1;
  for (const Model& model : kModels) {
    const ParsedName own = Parse(model.name);
    if (own.model != wanted.model) continue;
    const bool same_memory = std::abs(model.gib * kGiB - bytes) < bytes / 8;
    const bool same_form = wanted.in_slot && own.in_slot == wanted.in_slot;
    const int score = (same_memory ? 2 : 0) + (same_form ? 1 : 0);
    if (score <= best_score) continue;
    best = &model;
    best_score = score;
  }
  return best;
}

DeviceRates RatesOf(const Model& model, int sm, RateOrigin origin) {
  const Architecture& lanes = ArchitectureOf(sm);
  const double ops = 2e6 * model.multiprocessors * model.boost_megahertz;
  const double peak = 1e9 * model.gigabytes_per_second;
  return {.origin = origin,
          .bytes_per_second = kSustainedPart * peak,
          .peak_bytes_per_second = peak,
          .fp32_ops_per_second = ops * lanes.fp32,
          .fp16_ops_per_second = ops * lanes.fp16,
          .int8_ops_per_second = ops * lanes.int8,
          .tensor_ops_per_second = 1e12 * model.tensor_teraflops};
}

Gpu GpuOf(const Model& model) {
  return {.name = std::string(model.name),
          .sm = model.sm,
          .multiprocessors = model.multiprocessors,
          .memory_bytes = model.gib * kGiB,
          .pcie = model.pcie,
          .rates = RatesOf(model, model.sm, RateOrigin::kCatalogue),
          .upload_bytes_per_second = model.pcie.BytesPerSecond()};
}

}  // namespace

std::optional<Gpu> CatalogueGpu(absl::string_view name) {
  if (const Model* model = FindByKey(name)) return GpuOf(*model);
  const Model* model = FindByName(name, 0);
  if (model == nullptr) return std::nullopt;
  Gpu gpu = GpuOf(*model);
  if (const int gib = Parse(name).gib; gib > 0) gpu.memory_bytes = gib * kGiB;
  return gpu;
}

std::optional<Gpu> CatalogueGpuWithPciId(int device) {
  const Model* model = std::ranges::find(kModels, device, &Model::pci_device);
  if (device == 0 || model == std::end(kModels)) return std::nullopt;
  return GpuOf(*model);
}

void EstimateRates(Gpu& gpu) {
  Pcie link = {3, 16};
  if (const Model* model = FindByName(gpu.name, gpu.memory_bytes)) {
    if (gpu.sm == 0) gpu.sm = model->sm;
    if (gpu.multiprocessors == 0) gpu.multiprocessors = model->multiprocessors;
    if (gpu.memory_bytes == 0) gpu.memory_bytes = model->gib * kGiB;
    gpu.rates = RatesOf(*model, model->sm, RateOrigin::kCatalogue);
    link = model->pcie;
  } else {
    const Model& middling = *FindByKey(ArchitectureOf(gpu.sm).middling);
    gpu.rates = RatesOf(middling, gpu.sm, RateOrigin::kGuessed);
  }
  if (gpu.pcie.generation > 0) link.generation = gpu.pcie.generation;
  if (gpu.pcie.width > 0) link.width = gpu.pcie.width;
  gpu.upload_bytes_per_second = link.BytesPerSecond();
}

double NvLinkBytesPerSecond(int sm) {
  const double known = ArchitectureOf(sm).nvlink_gigabytes_per_second;
  return 1e9 * (known > 0 ? known : 25);
}

int NvLinksOf(const Gpu& gpu) {
  const Model* model = FindByName(gpu.name, gpu.memory_bytes);
  return model == nullptr ? 0 : model->nvlinks;
}

int SmOfPciDevice(int device) {
  // The first id of each run, and its sm.
  constexpr std::pair<int, int> kRuns[] = {
      {0x0001, 10}, {0x06c0, 20},  {0x06e0, 10}, {0x0dc0, 20}, {0x0fc0, 30},
      {0x1040, 20}, {0x10c0, 10},  {0x1140, 20}, {0x1180, 30}, {0x1200, 20},
      {0x1280, 30}, {0x1340, 50},  {0x13c0, 52}, {0x15f0, 60}, {0x1600, 52},
      {0x1740, 50}, {0x17c0, 52},  {0x1b00, 61}, {0x1d80, 70}, {0x1e00, 75},
      {0x2080, 80}, {0x2180, 75},  {0x2200, 86}, {0x2300, 90}, {0x2400, 86},
      {0x2600, 89}, {0x2900, 100}, {0x2b00, 120}};
  int sm = 0;
  for (const auto& [first, its_sm] : kRuns) {
    if (device >= first) sm = its_sm;
  }
  return sm;
}

absl::string_view ArchitectureName(int sm) { return ArchitectureOf(sm).name; }

std::vector<std::string> CatalogueGpuNames() {
  std::vector<std::string> names;
  for (const Model& model : kModels) names.emplace_back(model.key);
  return names;
}

}  // namespace motley
