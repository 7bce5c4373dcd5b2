#include "cli/variables.h"

#include <unistd.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "cli/llama_flags.h"

namespace motley {
namespace {

using Arguments = std::vector<std::string>;

enum class Kind : uint8_t {
  kValue,    // Each of `flags` gets it.
  kCount,    // Likewise, unless it is 0, which is Ollama's "automatic".
  kBytes,    // A bare number is bytes, where a flag's is MiB.
  kIfOn,     // `flags` are given if it is true.
  kIfOff,    // Or if it is false.
  kAddress,  // OLLAMA_HOST.
};

struct Variable {
  absl::string_view name;
  absl::string_view flags;
  Kind kind = Kind::kValue;
  // A flag that sets the same thing in another way, and so overrides it.
  absl::string_view rival;
};

constexpr Variable kVariables[] = {
    {"OLLAMA_HOST", "", Kind::kAddress},
    {"OLLAMA_CONTEXT_LENGTH", "--request-context", Kind::kCount},
    {"OLLAMA_NUM_PARALLEL", "--parallel", Kind::kCount},
    {"OLLAMA_MAX_QUEUE", "--max-queue", Kind::kCount},
    {"OLLAMA_MAX_LOADED_MODELS", "--max-loaded-models", Kind::kCount},
    {"OLLAMA_KEEP_ALIVE", "--keep-alive"},
    {"OLLAMA_LOAD_TIMEOUT", "--load-timeout"},
    {"OLLAMA_KV_CACHE_TYPE", "--cache-type-k --cache-type-v"},
    {"OLLAMA_SCHED_SPREAD", "--spread", Kind::kIfOn},
    {"OLLAMA_GPU_OVERHEAD", "--card-reserve", Kind::kBytes},

    {"LLAMA_ARG_MODEL", "--default-model"},
    {"LLAMA_ARG_HF_REPO", "--default-hf-repo"},
    {"LLAMA_ARG_ALIAS", "--alias"},
    {"LLAMA_ARG_HOST", "--host"},
    {"LLAMA_ARG_PORT", "--port"},
    {"LLAMA_ARG_MODELS_MAX", "--max-loaded-models"},
    {"LLAMA_ARG_CTX_SIZE", "--ctx-size", Kind::kValue, "--request-context"},
    {"LLAMA_ARG_N_PARALLEL", "--parallel"},
    {"LLAMA_ARG_THREADS", "--threads"},
    {"LLAMA_ARG_BATCH", "--batch-size"},
    {"LLAMA_ARG_UBATCH", "--ubatch-size"},
    {"LLAMA_ARG_DEVICE", "--devices"},
    {"LLAMA_ARG_N_GPU_LAYERS", "--gpu-layers"},
    {"LLAMA_ARG_SPLIT_MODE", "--split-mode"},
    {"LLAMA_ARG_TENSOR_SPLIT", "--tensor-split"},
    {"LLAMA_ARG_MAIN_GPU", "--main-gpu"},
    {"LLAMA_ARG_N_CPU_MOE", "--n-cpu-moe"},
    {"LLAMA_ARG_CPU_MOE", "--cpu-moe", Kind::kIfOn, "--n-cpu-moe"},
    {"LLAMA_ARG_OVERRIDE_TENSOR", "--override-tensor", Kind::kValue,
     "--n-cpu-moe"},
    {"LLAMA_ARG_CACHE_TYPE_K", "--cache-type-k"},
    {"LLAMA_ARG_CACHE_TYPE_V", "--cache-type-v"},
    {"LLAMA_ARG_CACHE_RAM", "--cache-ram"},
    {"LLAMA_ARG_ROPE_SCALING_TYPE", "--rope-scaling"},
    {"LLAMA_ARG_ROPE_SCALE", "--rope-scale", Kind::kValue, "--rope-freq-scale"},
    {"LLAMA_ARG_ROPE_FREQ_SCALE", "--rope-freq-scale", Kind::kValue,
     "--rope-scale"},
    {"LLAMA_ARG_ROPE_FREQ_BASE", "--rope-freq-base"},
    {"LLAMA_ARG_YARN_ORIG_CTX", "--yarn-orig-ctx"},
    {"LLAMA_ARG_YARN_BETA_FAST", "--yarn-beta-fast"},
    {"LLAMA_ARG_YARN_BETA_SLOW", "--yarn-beta-slow"},
    {"LLAMA_ARG_SPEC_TYPE", "--spec-type"},
    {"LLAMA_ARG_DRAFT_MAX", "--spec-draft-n-max"},
    {"LLAMA_ARG_DRAFT_MIN", "--spec-draft-n-min"},
    {"LLAMA_ARG_SPEC_DRAFT_N_MAX", "--spec-draft-n-max"},
    {"LLAMA_ARG_SPEC_DRAFT_N_MIN", "--spec-draft-n-min"},
    {"LLAMA_ARG_MMPROJ", "--mmproj"},
    {"LLAMA_ARG_MMPROJ_AUTO", "--no-mmproj", Kind::kIfOff, "--mmproj"},
    {"LLAMA_ARG_NO_MMPROJ_AUTO", "--no-mmproj", Kind::kIfOn, "--mmproj"},
    {"LLAMA_ARG_MMPROJ_OFFLOAD", "--mmproj-on=cpu", Kind::kIfOff},
    {"LLAMA_ARG_NO_MMPROJ_OFFLOAD", "--mmproj-on=cpu", Kind::kIfOn},
    {"LLAMA_ARG_IMAGE_MIN_TOKENS", "--image-min-tokens"},
    {"LLAMA_ARG_IMAGE_MAX_TOKENS", "--image-max-tokens"},
    {"LLAMA_ARG_POOLING", "--pooling"},
    {"LLAMA_ARG_N_PREDICT", "--max-tokens"},
    {"LLAMA_ARG_TOP_K", "--top-k"},
    {"LLAMA_ARG_REASONING", "--reasoning"},
    {"LLAMA_ARG_THINK", "--reasoning-format"},
    {"LLAMA_ARG_THINK_BUDGET", "--reasoning-budget"},
    {"LLAMA_ARG_CHAT_TEMPLATE", "--chat-template"},
    {"LLAMA_ARG_CHAT_TEMPLATE_FILE", "--chat-template-file", Kind::kValue,
     "--chat-template"},
    {"LLAMA_CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs"},
    {"LLAMA_ARG_CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs"},
};

// These are read in access_flags.h.
constexpr absl::string_view kAccessVariables[] = {
    "LLAMA_ARG_API_KEY",      "LLAMA_ARG_API_KEY_FILE",
    "LLAMA_ARG_SSL_KEY_FILE", "LLAMA_ARG_SSL_CERT_FILE",
    "LLAMA_ARG_CORS_ORIGINS", "LLAMA_ARG_TIMEOUT"};

// Switches that ask, when they are on, for what motley always does.
constexpr absl::string_view kAlwaysOn[] = {"OLLAMA_FLASH_ATTENTION",
                                           "LLAMA_ARG_FLASH_ATTN",
                                           "LLAMA_ARG_JINJA",
                                           "LLAMA_ARG_CONT_BATCHING",
                                           "LLAMA_ARG_EMBEDDINGS",
                                           "LLAMA_ARG_CACHE_PROMPT",
                                           "LLAMA_ARG_ENDPOINT_METRICS",
                                           "LLAMA_ARG_ENDPOINT_SLOTS",
                                           "LLAMA_ARG_UI"};

// Compose files and unit files often leave a value's quotes in it.
absl::string_view Unquoted(absl::string_view value) {
  value = absl::StripAsciiWhitespace(value);
  if (value.size() < 2 || value.front() != value.back() ||
      (value.front() != '"' && value.front() != '\'')) {
    return value;
  }
  return absl::StripAsciiWhitespace(value.substr(1, value.size() - 2));
}

std::optional<bool> ReadSwitch(absl::string_view value) {
  const std::string word = absl::AsciiStrToLower(value);
  if (word == "on" || word == "enabled") return true;
  if (word == "off" || word == "disabled") return false;
  bool on = false;
  return absl::SimpleAtob(word, &on) ? std::optional(on) : std::nullopt;
}

// [SCHEME://][HOST][:PORT][/PATH], where an IPv6 host without a port needs no
// brackets. No host is every address.
Arguments AddressFlags(absl::string_view address) {
  if (const size_t scheme = address.find("://"); scheme != address.npos) {
    address.remove_prefix(scheme + 3);
  }
  absl::string_view host = address.substr(0, address.find('/'));
  absl::string_view port;
  const size_t colon = host.rfind(':');
  if (colon != host.npos &&
      (colon == host.find(':') || host[colon - 1] == ']')) {
    port = host.substr(colon + 1);
    host = host.substr(0, colon);
  }
  host = absl::StripSuffix(absl::StripPrefix(host, "["), "]");
  return {absl::StrCat("--host=", host.empty() ? "0.0.0.0" : host),
          absl::StrCat("--port=", port.empty() ? "11434" : port)};
}

absl::StatusOr<Arguments> FlagsOf(const Variable& variable,
                                  absl::string_view value) {
  const Kind kind = variable.kind;
  if (kind == Kind::kAddress) return AddressFlags(value);
  if (kind == Kind::kCount && value == "0") return Arguments();
  Arguments flags = absl::StrSplit(variable.flags, ' ');
  if (kind == Kind::kIfOn || kind == Kind::kIfOff) {
    const std::optional<bool> on = ReadSwitch(value);
    if (on) return *on == (kind == Kind::kIfOn) ? flags : Arguments();
    return absl::InvalidArgumentError(
        absl::StrCat(variable.name, " is \"", value, "\". Set it to 1 or 0."));
  }
  const char* unit =
      kind == Kind::kBytes && absl::ascii_isdigit(value.back()) ? "B" : "";
  for (std::string& flag : flags) absl::StrAppend(&flag, "=", value, unit);
  return flags;
}

bool IsGiven(absl::string_view flag, absl::Span<const std::string> arguments) {
  return !flag.empty() &&
         absl::c_any_of(arguments, [&](absl::string_view argument) {
           return argument.substr(0, argument.find('=')) == flag;
         });
}

// Why a variable that is none of kVariables does nothing. Empty if it needs no
// mention.
absl::string_view WhyIgnored(absl::string_view name, absl::string_view value) {
  if (name == "OLLAMA_TIMEOUT") {
    return "Ollama does not read it either. An answer may take any time, and "
           "OLLAMA_LOAD_TIMEOUT limits loading";
  }
  if (name == "GGML_CUDA_MAX_DEVICES") {
    return "llama.cpp does not read it either. CUDA_VISIBLE_DEVICES or "
           "--devices limits the cards";
  }
  if (absl::c_linear_search(kAlwaysOn, name)) {
    return ReadSwitch(value) == false ? "that is always on" : "";
  }
  const bool is_read =
      absl::c_any_of(kVariables, [&](auto& v) { return v.name == name; }) ||
      absl::c_linear_search(kAccessVariables, name);
  return is_read || !absl::StartsWith(name, "LLAMA_ARG_")
             ? ""
             : "motley has no such setting";
}

}  // namespace

Variables ThisEnvironment() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    variables.insert(variable);
  }
  return variables;
}

absl::StatusOr<std::vector<VariableFlags>> TranslateVariables(
    const Variables& variables, absl::Span<const std::string> arguments,
    std::vector<std::string>& notices) {
  for (const auto& [name, value] : variables) {
    const absl::string_view why = WhyIgnored(name, Unquoted(value));
    if (why.empty() || Unquoted(value).empty()) continue;
    notices.push_back(absl::StrCat("Ignoring ", name, ": ", why, "."));
  }
  // A fault in them is for the parser to report.
  const Arguments given =
      TranslateLlamaFlags(arguments).value_or(TranslatedFlags()).arguments;
  std::vector<VariableFlags> all;
  for (const Variable& variable : kVariables) {
    const auto found = variables.find(std::string(variable.name));
    if (found == variables.end()) continue;
    const absl::string_view value = Unquoted(found->second);
    if (value.empty() || IsGiven(variable.rival, given)) continue;
    ASSIGN_OR_RETURN(Arguments flags, FlagsOf(variable, value));
    if (!flags.empty()) all.push_back({found->first, std::move(flags)});
  }
  if (!all.empty()) {
    const auto name = [](std::string* out, const VariableFlags& variable) {
      out->append(variable.name);
    };
    notices.push_back(absl::StrCat(
        "From the environment: ", absl::StrJoin(all, ", ", name), "."));
  }
  return all;
}

}  // namespace motley
