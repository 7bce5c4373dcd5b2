// Only for command_line.cc, since CLI11 takes long to compile.

#ifndef MOTLEY_CLI_ANSWER_FLAGS_H_
#define MOTLEY_CLI_ANSWER_FLAGS_H_

#include <cstdint>
#include <limits>
#include <string>

#include "cli/commands.h"
#include "cli/flags.h"
#include "coordinator/scheduler/token_request.h"
#include "kernels/sampling.h"

namespace motley {

// The flags that shape an answer, which `serve` and `run` share.
class AnswerFlags {
 public:
  void AddTo(CLI::App& app, const char* group) {
    const CLI::Range fraction(0.0, 1.0);
    const CLI::Range any(-kMaxSetting, kMaxSetting);
    for (CLI::Option* option : {
             AddFlag(app, "-n,--max-tokens", "N", flags_.max_tokens,
                     "(--n-predict) The most tokens in an answer"),
             AddFlag(app, "-s,--seed", "N", flags_.seed,
                     "Makes answers repeatable; -1 is random"),
             AddFlag(app, "--temp,--temperature", "X", flags_.temperature,
                     "0 takes the likeliest token (the model's, or 0.8)")
                 ->check(any),
             AddFlag(app, "--top-k", "N", flags_.top_k,
                     "Keep this many tokens; 0 keeps all (the model's, or 40)"),
             AddFlag(app, "--top-p", "X", flags_.top_p,
                     "Keep this much probability (the model's, or 0.95)")
                 ->check(fraction),
             AddFlag(app, "--min-p", "X", flags_.min_p,
                     "Drop tokens below this part of the likeliest (the "
                     "model's, or 0.05)")
                 ->check(fraction),
             AddFlag(app, "--repeat-last-n", "N", flags_.penalty_window,
                     "The tokens that the penalties see; -1 is the most (64)"),
             AddFlag(app, "--repeat-penalty", "X", flags_.repeat_penalty,
                     "Divides their logits (1)")
                 ->check(CLI::Range(0.0, kMaxSetting)),
             AddFlag(app, "--frequency-penalty", "X", flags_.frequency_penalty,
                     "Subtracted for each time that one occurs (0)")
                 ->check(any),
             AddFlag(app, "--presence-penalty", "X", flags_.presence_penalty,
                     "Subtracted once if it occurs (0)")
                 ->check(any),
             AddFlag(app, "--reasoning", "MODE", reasoning_,
                     "on, off, or auto for the chat template's choice")
                 ->check(CLI::IsMember({"on", "off", "auto"})),
         }) {
      option->group(group);
    }
  }

  // Values beyond the ranges get the meanings that they have over HTTP.
  RequestFlags Finish() const {
    RequestFlags flags = flags_;
    if (flags.max_tokens.value_or(0) < 0) flags.max_tokens.reset();
    if (flags.seed == -1 ||
        flags.seed == int64_t{std::numeric_limits<uint32_t>::max()}) {
      flags.seed.reset();
    }
    if (flags.temperature.value_or(0) < 0) flags.temperature = 0;
    if (flags.top_k.value_or(0) < 0) flags.top_k = 0;
    const int window = flags.penalty_window.value_or(0);
    if (window < 0 || window > kMaxPenaltyWindow) {
      flags.penalty_window = kMaxPenaltyWindow;
    }
    if (flags.repeat_penalty == 0.0F) flags.repeat_penalty = 1;
    if (reasoning_ != "auto") flags.thinking = reasoning_ == "on";
    return flags;
  }

 private:
  RequestFlags flags_;
  std::string reasoning_ = "auto";
};

}  // namespace motley

#endif  // MOTLEY_CLI_ANSWER_FLAGS_H_
