#include "cli/llama_flags.h"

#include <regex.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace motley {
namespace {

enum class Action : uint8_t {
  kRename,         // To `text`.
  kAccept,         // It asks for what motley always does.
  kDrop,           // With `text` as the reason.
  kDropWithValue,  // Likewise.
  kDropWithMode,   // Likewise, and "on", "off" or "auto" may follow.
  kPlace,          // -ot.
};

struct Rule {
  absl::string_view spellings;
  Action action;
  absl::string_view text;
};

constexpr Rule kRules[] = {
    {"-np", Action::kRename, "--parallel"},
    {"-ub", Action::kRename, "--ubatch-size"},
    {"-ts", Action::kRename, "--tensor-split"},
    {"-dev --device", Action::kRename, "--devices"},
    {"-ngl --n-gpu-layers", Action::kRename, "--gpu-layers"},
    {"-ncmoe", Action::kRename, "--n-cpu-moe"},
    {"-cmoe", Action::kRename, "--cpu-moe"},
    {"--op-offload", Action::kRename, "--stream-on=auto"},
    {"--no-op-offload", Action::kRename, "--stream-on=none"},
    {"-sm", Action::kRename, "--split-mode"},
    {"-mg", Action::kRename, "--main-gpu"},
    {"-sys --system-prompt", Action::kRename, "--system"},
    {"--predict --n-predict", Action::kRename, "--max-tokens"},
    {"-ctk", Action::kRename, "--cache-type-k"},
    {"-ctv", Action::kRename, "--cache-type-v"},
    {"--draft --draft-n --draft-max", Action::kRename, "--spec-draft-n-max"},
    {"--draft-min --draft-n-min", Action::kRename, "--spec-draft-n-min"},
    {"-mm", Action::kRename, "--mmproj"},
    {"--no-mmproj-auto", Action::kRename, "--no-mmproj"},
    {"--mmproj-offload", Action::kRename, "--mmproj-on=auto"},
    {"--no-mmproj-offload", Action::kRename, "--mmproj-on=cpu"},
    {"-rea", Action::kRename, "--reasoning"},
    {"-hf -hfr", Action::kRename, "--hf-repo"},
    {"-cram", Action::kRename, "--cache-ram"},
    {"--models-max", Action::kRename, "--max-loaded-models"},
    {"--jinja -cb --cont-batching --mmap --warmup --no-warmup --mmproj-auto "
     "--embedding --embeddings --metrics --slots --ui --webui --cache-prompt "
     "--prefill-assistant --models-autoload",
     Action::kAccept},
    {"-ot --override-tensor", Action::kPlace},
    {"-kvo --kv-offload -nkvo --no-kv-offload --no-host", Action::kDrop,
     "a layer computes where its weights are"},
    {"-fit --fit -fitt --fit-target -fitc --fit-ctx", Action::kDropWithValue,
     "whatever is not set is always fitted to the cards"},
    {"--numa -lm --load-mode", Action::kDropWithValue,
     "the workers place their own memory"},
    {"--mlock --no-mmap --repack -nr --no-repack -dio --direct-io -ndio "
     "--no-direct-io",
     Action::kDrop, "the workers place their own memory"},
    {"-fa --flash-attn", Action::kDropWithMode, "attention is always tiled"},
    {"-tb --threads-batch", Action::kDropWithValue,
     "-t sets the threads for prompts too"},
    {"--threads-http", Action::kDropWithValue,
     "each connection has its own thread"},
    {"-C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb "
     "--cpu-mask-batch -Crb --cpu-range-batch --cpu-strict-batch --prio-batch "
     "--poll-batch",
     Action::kDropWithValue, "use taskset or nice to place the threads"},
    {"--spec-draft-p-min --draft-p-min --spec-draft-p-split --draft-p-split",
     Action::kDropWithValue, "the depth follows how many drafts are accepted"},
    {"--memory-f32", Action::kDrop, "-ctk and -ctv set the cache's type"},
    {"-v --verbose --log-verbose --verbose-prompt --log-disable --log-prefix "
     "--no-log-prefix --log-timestamps --no-log-timestamps",
     Action::kDrop, "the log has one form, and goes to standard error"},
    {"-lv --verbosity --log-verbosity --log-file --log-prompts-dir",
     Action::kDropWithValue,
     "the log has one form, and goes to standard error"},
    {"--log-colors", Action::kDropWithMode,
     "the log has one form, and goes to standard error"},
    {"--no-context-shift", Action::kDrop, "the context is never shifted"},
    {"--keep", Action::kDropWithValue, "the context is never shifted"},
    {"--cache-reuse -ctxcp --ctx-checkpoints --swa-checkpoints -cms "
     "--checkpoint-min-step -sps --slot-prompt-similarity -dt --defrag-thold",
     Action::kDropWithValue, "prompts are reused within -c and --cache-ram"},
    {"-kvu --kv-unified -no-kvu --no-kv-unified --swa-full", Action::kDrop,
     "-c and -np lay out the cache"},
    {"--no-slots", Action::kDrop,
     "/slots is always served, and has no prompts"},
    {"--no-ui --no-webui", Action::kDrop, "the page is always served"},
    {"--sse-ping-interval", Action::kDropWithValue,
     "a silent stream gets a keep-alive every 2 s"},
    {"--perf --no-perf", Action::kDrop, "answers always come with timings"},
    {"-to --timeout", Action::kDropWithValue, "it is for `motley serve`"},
};

// For `motley serve`, these come first.
constexpr Rule kServeRules[] = {
    {"-to --timeout", Action::kRename, "--timeout"},
};

// Whatever follows one of these is its value, even if it looks like a flag.
constexpr absl::string_view kTakesText =
    "-p --prompt -sys --system-prompt --system -m --model -a --alias --token "
    "--chat-template --api-key";

bool IsAmong(absl::string_view word, absl::string_view words) {
  const std::vector<absl::string_view> list = absl::StrSplit(words, ' ');
  return absl::c_linear_search(list, word);
}

// Null if motley's own parser is to judge `flag`.
const Rule* FindRule(absl::string_view flag, absl::string_view command) {
  for (const Rule& rule : kServeRules) {
    if (command == "serve" && IsAmong(flag, rule.spellings)) return &rule;
  }
  for (const Rule& rule : kRules) {
    if (IsAmong(flag, rule.spellings)) return &rule;
  }
  return nullptr;
}

// Such as "-ctx", which would otherwise be read as -c with the value "tx".
bool IsLongWithOneDash(absl::string_view flag) {
  return flag.size() > 2 && flag[0] == '-' && absl::ascii_isalpha(flag[1]) &&
         absl::ascii_isalpha(flag[2]);
}

// Whether `next` belongs to a dropped flag. It may be a negative number.
bool IsValue(Action action, absl::string_view next) {
  if (action == Action::kDropWithMode) {
    return IsAmong(next, "on off auto true false enabled disabled 1 0 -1");
  }
  double number = 0;
  return action != Action::kDrop &&
         (!absl::StartsWith(next, "-") || absl::SimpleAtod(next, &number));
}

// Which of `tensors` the `rules` of -ot, PATTERN=DEVICE with commas between
// them, put in RAM. As in llama.cpp, the first that matches counts.
std::vector<bool> PlacedInRam(absl::string_view rules,
                              absl::Span<const std::string> tensors) {
  std::vector<bool> in_ram(tensors.size());
  std::vector<bool> placed(tensors.size());
  for (const absl::string_view rule :
       absl::StrSplit(rules, ',', absl::SkipEmpty())) {
    const std::string pattern = absl::StrReplaceAll(
        rule.substr(0, rule.rfind('=')), {{"\\d", "[0-9]"}, {"(?:", "("}});
    regex_t regex;
    if (regcomp(&regex, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0) {
      return std::vector<bool>(tensors.size());
    }
    for (size_t t = 0; t < tensors.size(); ++t) {
      if (placed[t]) continue;
      placed[t] = regexec(&regex, tensors[t].c_str(), 0, nullptr, 0) == 0;
      in_ram[t] = placed[t] && absl::EndsWithIgnoreCase(rule, "=CPU");
    }
    regfree(&regex);
  }
  return in_ram;
}

// The flag that says the same as those rules, if they send the routed experts
// of the first layers to RAM, and no other layer's.
std::optional<std::string> ExpertsFlagFor(absl::string_view rules) {
  constexpr int kLayers = 100;  // Patterns seldom allow for three digits.
  constexpr const char* kMatrices[] = {"gate", "up", "down"};
  std::vector<std::string> tensors;
  for (int layer = 0; layer < kLayers; ++layer) {
    for (const char* matrix : kMatrices) {
      tensors.push_back(
          absl::StrCat("blk.", layer, ".ffn_", matrix, "_exps.weight"));
    }
  }
  const std::vector<bool> in_ram = PlacedInRam(rules, tensors);
  const size_t count = absl::c_count(in_ram, true);
  if (count == 0 || count % std::size(kMatrices) != 0 ||
      !absl::c_is_sorted(in_ram, std::greater())) {
    return std::nullopt;
  }
  if (count == tensors.size()) return "--cpu-moe";
  return absl::StrCat("--n-cpu-moe=", count / std::size(kMatrices));
}

// Takes all uses of -ot, of which the first stood at `position`.
void PlaceExperts(absl::string_view rules, size_t position,
                  TranslatedFlags& result) {
  const std::optional<std::string> flag = ExpertsFlagFor(rules);
  if (flag) result.arguments.insert(result.arguments.begin() + position, *flag);
  result.notices.push_back(
      flag ? absl::StrCat("Reading -ot as ", *flag, ".")
           : "Ignoring -ot: only the first layers' experts can be placed "
             "apart, and the planner does that where it pays.");
}

}  // namespace

absl::StatusOr<TranslatedFlags> TranslateLlamaFlags(
    absl::Span<const std::string> arguments) {
  TranslatedFlags result;
  std::vector<std::string>& out = result.arguments;
  std::string placements;
  std::optional<size_t> first_placement;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument == "--") {
      out.insert(out.end(), arguments.begin() + i, arguments.end());
      break;
    }
    std::string flag = argument.substr(0, argument.find('='));
    const std::string joined_value = argument.substr(flag.size());
    if (absl::StartsWith(flag, "--")) std::ranges::replace(flag, '_', '-');
    const bool value_may_follow =
        joined_value.empty() && i + 1 < arguments.size();
    const Rule* rule = FindRule(flag, arguments[0]);
    if (rule == nullptr) {
      if (IsLongWithOneDash(flag)) {
        return absl::InvalidArgumentError(
            absl::StrCat("The flag ", flag, " is not known."));
      }
      out.push_back(flag + joined_value);
    } else if (rule->action == Action::kRename) {
      out.push_back(absl::StrCat(rule->text, joined_value));
    } else if (rule->action == Action::kPlace) {
      if (!first_placement) first_placement = out.size();
      const bool follows =
          value_may_follow && IsValue(rule->action, arguments[i + 1]);
      absl::StrAppend(&placements, ",",
                      follows ? absl::string_view(arguments[++i])
                              : absl::StripPrefix(joined_value, "="));
    } else if (rule->action != Action::kAccept) {
      if (value_may_follow && IsValue(rule->action, arguments[i + 1])) ++i;
      result.notices.push_back(
          absl::StrCat("Ignoring ", flag, ": ", rule->text, "."));
    }
    if (value_may_follow && IsAmong(flag, kTakesText)) {
      out.push_back(arguments[++i]);
    }
  }
  if (first_placement) PlaceExperts(placements, *first_placement, result);
  return result;
}

absl::string_view AdviceOn(absl::Span<const std::string> arguments) {
  if (arguments.empty()) return "";
  const absl::string_view path = arguments[0];
  const absl::string_view first = path.substr(path.rfind('/') + 1);
  const bool says_server = absl::c_linear_search(arguments, "--server");
  if (first == "serve" && says_server) {
    return "Leave out --server: `motley serve` is the server.";
  }
  const bool no_command = absl::StartsWith(first, "-");
  const bool is_cli = IsAmong(first, "main llama-cli");
  if (is_cli && !says_server) return "To chat, run `motley run MODEL`.";
  if (is_cli || no_command || IsAmong(first, "server llama-server")) {
    return "`motley serve` takes llama-server's flags, and `motley run` chats "
           "as llama-cli (once ./main) does.";
  }
  return first == "ps" ? "`motley status` shows the loaded models." : "";
}

absl::StatusOr<std::optional<int>> ParseGpuLayers(absl::string_view text) {
  constexpr int kAll = std::numeric_limits<int>::max();
  if (text == "all") return kAll;
  int64_t layers = -1;
  if (text != "auto" && !absl::SimpleAtoi(text, &layers)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "-ngl takes a number of layers, auto or all, but got \"", text, "\"."));
  }
  if (layers == -1) return std::nullopt;
  return layers < 0 || layers > kAll ? kAll : static_cast<int>(layers);
}

absl::StatusOr<TensorType> ParseCacheType(absl::string_view flag,
                                          absl::string_view text,
                                          std::vector<std::string>& notices) {
  constexpr struct {
    TensorType type;
    absl::string_view name, stands_in_for;
  } kTypes[] = {{TensorType::kF16, "f16", "f32 bf16"},
                {TensorType::kQ8_0, "q8_0", "q5_0 q5_1"},
                {TensorType::kQ4_0, "q4_0", "q4_1 iq4_nl"}};
  const std::string asked = absl::AsciiStrToLower(text);
  for (const auto& [type, name, stands_in_for] : kTypes) {
    if (asked == name) return type;
    if (!IsAmong(asked, stands_in_for)) continue;
    notices.push_back(absl::StrCat(flag, " is ", name, ", since there is no ",
                                   asked, " cache."));
    return type;
  }
  return absl::InvalidArgumentError(
      absl::StrCat(flag, " takes f16, q8_0 or q4_0, but got \"", text, "\"."));
}

absl::StatusOr<PlanOptions::Drafting> ParseDrafting(
    absl::string_view text, std::vector<std::string>& notices) {
  using enum PlanOptions::Drafting;
  PlanOptions::Drafting drafting = kAuto;
  for (const absl::string_view name :
       absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    if (IsAmong(name, "draft-mtp mtp")) {
      drafting = kMtp;
    } else if (absl::StartsWith(name, "ngram")) {
      if (drafting != kMtp) drafting = kNgram;
    } else if (name == "none") {
      if (drafting == kAuto) drafting = kNone;
    } else if (absl::StartsWith(name, "draft")) {
      notices.push_back(absl::StrCat("Ignoring --spec-type ", name,
                                     ": no second model can draft."));
    } else if (name != "auto") {
      return absl::InvalidArgumentError(
          absl::StrCat("--spec-type takes draft-mtp, ngram or none, but got \"",
                       name, "\"."));
    }
  }
  return drafting;
}

absl::StatusOr<std::vector<double>> ParseShares(absl::string_view text) {
  std::vector<double> shares;
  bool valid = true;
  for (const absl::string_view part :
       absl::StrSplit(text, absl::ByAnyChar(",/"), absl::SkipWhitespace())) {
    double& share = shares.emplace_back();
    valid &=
        absl::SimpleAtod(part, &share) && std::isfinite(share) && share >= 0;
  }
  if (valid && !shares.empty()) return shares;
  return absl::InvalidArgumentError(absl::StrCat(
      "-ts takes a share of the layers for each device, such as 4,1 or 14/22 "
      "or 0.5,0.5, but got \"",
      text, "\"."));
}

}  // namespace motley
