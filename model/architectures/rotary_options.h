#ifndef MOTLEY_MODEL_ARCHITECTURES_ROTARY_OPTIONS_H_
#define MOTLEY_MODEL_ARCHITECTURES_ROTARY_OPTIONS_H_

#include <optional>
#include <string>

namespace motley {

// What the user sets in place of a file's RoPE settings. Numbers are above 0.
struct RotaryOptions {
  std::optional<std::string> scaling;  // "none", "linear" or "yarn".
  std::optional<float> factor;         // How many times longer the context is.
  std::optional<float> base;
  // YaRN leaves alone the pairs that turn over `fast_turns` times in the
  // original context, and slows those with under `slow_turns` by all of
  // `factor`.
  std::optional<int> original_context;
  std::optional<float> fast_turns;
  std::optional<float> slow_turns;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_ROTARY_OPTIONS_H_
