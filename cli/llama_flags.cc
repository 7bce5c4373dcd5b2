#include "cli/llama_flags.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <limits>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace motley {
namespace {

enum class Action : uint8_t {
  kRename,         // To `text`.
  kAccept,         // It asks for what motley always does.
  kDrop,           // With `text` as the reason.
  kDropWithValue,  // Likewise.
  kDropWithMode,   // Likewise, and "on", "off" or "auto" may follow.
  kRefuse,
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
    {"--draft-max", Action::kRename, "--spec-draft-n-max"},
    {"--draft-min", Action::kRename, "--spec-draft-n-min"},
    {"-mm", Action::kRename, "--mmproj"},
    {"--no-mmproj-auto", Action::kRename, "--no-mmproj"},
    {"--mmproj-offload", Action::kRename, "--mmproj-on=auto"},
    {"--no-mmproj-offload", Action::kRename, "--mmproj-on=cpu"},
    {"-rea", Action::kRename, "--reasoning"},
    {"--jinja -cb --cont-batching --mmap --no-webui --no-warmup "
     "--mmproj-auto --embedding --embeddings",
     Action::kAccept},
    {"-ot --override-tensor", Action::kDropWithValue,
     "only experts can be placed apart, with --n-cpu-moe"},
    {"-kvo --kv-offload -nkvo --no-kv-offload --no-host", Action::kDrop,
     "a layer computes where its weights are"},
    {"-fit --fit -fitt --fit-target", Action::kDropWithValue,
     "whatever is not set is always fitted to the cards"},
    {"--numa", Action::kDropWithValue, "the workers place their own memory"},
    {"--mlock --no-mmap --repack -nr --no-repack -dio --direct-io",
     Action::kDrop, "the workers place their own memory"},
    {"-fa --flash-attn", Action::kDropWithMode, "attention is always tiled"},
    {"-tb --threads-batch", Action::kDropWithValue,
     "-t sets the threads for prompts too"},
    {"--threads-http", Action::kDropWithValue,
     "each connection has its own thread"},
    {"-C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll",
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
    {"--cache-reuse -cram --cache-ram", Action::kDropWithValue,
     "prompts are reused within the cache that -c sets"},
    {"-kvu --kv-unified -no-kvu --no-kv-unified --swa-full", Action::kDrop,
     "-c and -np lay out the cache"},
    {"--slots --no-slots --metrics", Action::kDrop,
     "`motley status` shows the load"},
    {"--perf --no-perf", Action::kDrop, "answers always come with timings"},
    {"-to --timeout", Action::kDropWithValue,
     "an answer may take any time, and a stalled client gets a minute"},
    {"--api-key --api-key-file --ssl-key-file --ssl-cert-file",
     Action::kRefuse},
};

// Whatever follows one of these is its value, even if it looks like a flag.
constexpr absl::string_view kTakesText =
    "-p --prompt -sys --system-prompt --system -m --model -a --alias --token";

bool IsAmong(absl::string_view word, absl::string_view words) {
  const std::vector<absl::string_view> list = absl::StrSplit(words, ' ');
  return absl::c_linear_search(list, word);
}

// Null if motley's own parser is to judge `flag`.
const Rule* FindRule(absl::string_view flag) {
  const Rule* rule = std::ranges::find_if(
      kRules, [&](const Rule& each) { return IsAmong(flag, each.spellings); });
  return rule == std::end(kRules) ? nullptr : rule;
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
  return action == Action::kDropWithValue &&
         (!absl::StartsWith(next, "-") || absl::SimpleAtod(next, &number));
}

absl::Status Unprotected(absl::string_view setting) {
  return absl::InvalidArgumentError(absl::StrCat(
      setting,
      " is not supported, and the server would run without that protection. "
      "Remove it, and put a proxy with keys and TLS in front if others need "
      "access."));
}

}  // namespace

absl::StatusOr<TranslatedFlags> TranslateLlamaFlags(
    absl::Span<const std::string> arguments) {
  TranslatedFlags result;
  std::vector<std::string>& out = result.arguments;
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
    const Rule* rule = FindRule(flag);
    if (rule == nullptr) {
      if (IsLongWithOneDash(flag)) {
        return absl::InvalidArgumentError(
            absl::StrCat("The flag ", flag, " is not known."));
      }
      out.push_back(flag + joined_value);
    } else if (rule->action == Action::kRename) {
      out.push_back(absl::StrCat(rule->text, joined_value));
    } else if (rule->action == Action::kRefuse) {
      return Unprotected(flag);
    } else if (rule->action != Action::kAccept) {
      if (value_may_follow && IsValue(rule->action, arguments[i + 1])) ++i;
      result.notices.push_back(
          absl::StrCat("Ignoring ", flag, ": ", rule->text, "."));
    }
    if (value_may_follow && IsAmong(flag, kTakesText)) {
      out.push_back(arguments[++i]);
    }
  }
  return result;
}

absl::Status CheckLlamaEnvironment() {
  for (const char* name :
       {"LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE", "LLAMA_ARG_SSL_KEY_FILE",
        "LLAMA_ARG_SSL_CERT_FILE"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') {
      return Unprotected(absl::StrCat("The environment variable ", name));
    }
  }
  return absl::OkStatus();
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
