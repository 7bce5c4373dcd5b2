#include "model/architectures/rotary.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "model/gguf/printable.h"

namespace motley {
namespace {

struct Scaling {
  bool yarn = false;
  double factor = 1;
  int original_context = 0;
};

Scaling ReadScaling(SpecReader& reader, const RotaryOptions& options,
                    int context) {
  const std::string type = options.scaling.value_or(
      std::string(reader.String("rope.scaling.type", "linear")));
  if (type != "none" && type != "linear" && type != "yarn") {
    reader.Refuse(absl::StrCat("RoPE scaling of the type ", Printable(type)));
  }
  // The second key is the older one. In both of these settings 0 means none.
  const float factor = options.factor.value_or(reader.Float(
      "rope.scaling.factor", reader.Float("rope.scale_linear", 0)));
  reader.Require(std::isfinite(factor) && factor >= 0,
                 "the RoPE scaling factor is not positive");
  constexpr char kOriginal[] = "rope.scaling.original_context_length";
  if (reader.Int(kOriginal, 0) != 0) {
    context = reader.Size(kOriginal, {}, INT_MAX);
  }
  return {.yarn = type == "yarn",
          .factor = type != "none" && factor > 0 && reader.status().ok()
                        ? double{factor}
                        : 1,
          .original_context = options.original_context.value_or(context)};
}

// For each pair, how much of the scaling YaRN applies to it, from 0 to 1.
std::vector<double> ReadYarnRamp(SpecReader& reader,
                                 const RotaryOptions& options,
                                 int original_context, double base, int count) {
  for (const auto& [key, neutral] :
       {std::pair("rope.scaling.yarn_attn_factor", 1.0F),
        std::pair("rope.scaling.yarn_ext_factor", 1.0F),
        std::pair("rope.scaling.yarn_log_multiplier", 0.0F)}) {
    if (reader.Float(key, neutral) != neutral) reader.Refuse(key);
  }
  if (base <= 1) reader.Refuse("YaRN with a RoPE base of 1 or less");
  const auto pair_that_turns = [&](double times) {
    return count * std::log(original_context / (2 * std::numbers::pi * times)) /
           std::log(base);
  };
  const float fast = options.fast_turns.value_or(
      reader.Positive("rope.scaling.yarn_beta_fast", 32));
  const float slow = options.slow_turns.value_or(
      reader.Positive("rope.scaling.yarn_beta_slow", 1));
  // Rounded and bounded as in YaRN's own code, which the models were tuned on.
  const double first = std::max(std::floor(pair_that_turns(fast)), 0.0);
  const double last =
      std::min(std::ceil(pair_that_turns(slow)), 2.0 * count - 1);
  std::vector<double> ramp(count);
  for (int j = 0; j < count; ++j) {
    ramp[j] = std::clamp((j - first) / std::max(last - first, 1e-3), 0.0, 1.0);
  }
  return ramp;
}

}  // namespace

Rotary ReadRotary(SpecReader& reader, const RotaryOptions& options) {
  const int dimensions = reader.Size("rope.dimension_count", reader.head_size(),
                                     reader.head_size());
  reader.Require(dimensions % 2 == 0, "rope.dimension_count is odd");
  const int count = dimensions / 2;
  const double base =
      options.base.value_or(reader.Positive("rope.freq_base", 1e4F));
  Rotary rotary = {.context = reader.Size("context_length", {}, INT_MAX)};

  // Linear scaling slows all pairs down alike. YaRN spares the fast ones, and
  // lengthens queries and keys to keep attention as sharp as it was.
  const Scaling scaling = ReadScaling(reader, options, rotary.context);
  std::vector<double> ramp(count, 1);
  double length = reader.Positive("rope.scaling.attn_factor", 1);
  if (scaling.yarn) {
    ramp = ReadYarnRamp(reader, options, scaling.original_context, base, count);
    length *= 1 + 0.1 * std::log(std::max(scaling.factor, 1.0));
  }
  // A file's context_length includes its linear scaling, but often not YaRN.
  if (scaling.factor > 1 && (scaling.yarn || options.factor)) {
    rotary.context = static_cast<int>(std::clamp<double>(
        scaling.factor * scaling.original_context, rotary.context, INT_MAX));
  }

  // Llama 3 has a divisor of its own for each pair.
  std::vector<float> divisors(count, 1);
  const WeightSource own = reader.OptionalTensor("rope_freqs.weight", {count});
  if (!own.empty()) Dequantize(own.type, own.data, divisors);

  // Pairs take the three axes in turn, until height and width have had their
  // sections.
  std::vector<int64_t> sections;
  if (reader.HasKey("rope.dimension_sections")) {
    sections = reader.Ints("rope.dimension_sections");
  }
  sections.resize(3);

  for (int j = 0; j < count; ++j) {
    const double speed = std::pow(base, -2.0 * j / dimensions) / divisors[j];
    rotary.pairs.push_back(
        {.frequency = static_cast<float>(
             speed * (1 - ramp[j] + ramp[j] / scaling.factor)),
         .axis = j / 3 < sections[j % 3] ? j % 3 : 0,
         .length = static_cast<float>(length)});
  }
  return rotary;
}

}  // namespace motley
