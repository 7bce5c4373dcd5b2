#include "model/hub/names.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "model/architectures/encoder_search.h"
#include "model/hub/json.h"

namespace motley::hub {
namespace {

constexpr size_t kMaxWordBytes = 96;  // The hub's own limit.
constexpr size_t kExtensionBytes = 5;

// The quants whose files are made of types that motley computes with.
constexpr absl::string_view kPreferred[] = {
    "Q4_K_M", "Q4_K", "Q4_K_L", "Q4_K_S", "Q4_K_XL", "Q5_K_M", "Q5_K", "Q5_K_S",
    "Q5_K_L", "Q5_K_XL", "Q4_0", "Q6_K", "Q6_K_L", "Q6_K_XL", "Q8_0", "Q8_K_XL",
    "F16", "FP16", "BF16", "F32", "FP32",
    // Coarser ones, from the finest on.
    "Q5_1", "Q5_0", "Q4_1", "IQ4_XS", "IQ4_NL", "MXFP4", "MXFP4_MOE", "Q3_K_XL",
    "Q3_K_L", "Q3_K_M", "Q3_K", "IQ3_M", "Q3_K_S", "IQ3_S", "IQ3_XS", "IQ3_XXS",
    "Q2_K_XL", "Q2_K_L", "Q2_K", "Q2_K_S", "IQ2_M", "IQ2_S", "IQ2_XS",
    "IQ2_XXS", "Q2_0", "PQ2_0", "Q2_G64", "TQ2_0", "TQ1_0", "IQ1_M", "IQ1_S",
    "Q1_0"};

bool IsWordCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
}

bool IsWord(absl::string_view text) {
  return !text.empty() && text.size() <= kMaxWordBytes && text[0] != '.' &&
         absl::c_all_of(text, IsWordCharacter);
}

bool BeginsWithQuant(absl::string_view text) {
  for (const char* prefix : {"Q", "IQ", "TQ", "PQ", "MXFP", "NVFP"}) {
    absl::string_view rest = text;
    if (absl::ConsumePrefix(&rest, prefix) && !rest.empty() &&
        absl::ascii_isdigit(rest[0])) {
      return true;
    }
  }
  return absl::c_any_of(kPreferred, [&](absl::string_view quant) {
    return absl::StartsWith(text, quant);
  });
}

// The last quant that `stem`, a path without its extension, names.
std::string QuantOf(absl::string_view stem) {
  const std::string text = absl::AsciiStrToUpper(stem);
  std::string quant;
  for (size_t at = 0; at < text.size(); ++at) {
    if ((at > 0 && absl::ascii_isalnum(text[at - 1])) ||
        !BeginsWithQuant(absl::string_view(text).substr(at))) {
      continue;
    }
    size_t end = at;
    while (absl::ascii_isalnum(text[end]) || text[end] == '_') ++end;
    if (at >= 3 && text.compare(at - 3, 3, "UD-") == 0) at -= 3;
    quant = text.substr(at, end - at);
    at = end;
  }
  if (quant.empty()) quant = std::string(BaseName(text));
  quant.resize(std::min(quant.size(), kMaxWordBytes));
  for (char& c : quant) c = IsWordCharacter(c) ? c : '_';
  return quant;
}

struct Part {
  absl::string_view stem;
  int number = 1;
  int count = 1;
};

// Takes the "-00002-of-00003" off the name of a part.
Part PartOf(absl::string_view stem) {
  constexpr size_t kMarkBytes = 15;
  if (stem.size() <= kMarkBytes) return {stem};
  const absl::string_view mark = stem.substr(stem.size() - kMarkBytes);
  Part part = {stem.substr(0, stem.size() - kMarkBytes)};
  if (mark[0] == '-' && mark.substr(6, 4) == "-of-" &&
      absl::SimpleAtoi(mark.substr(1, 5), &part.number) &&
      absl::SimpleAtoi(mark.substr(10), &part.count) && part.number >= 1 &&
      part.number <= part.count) {
    return part;
  }
  return {stem};
}

bool IsGguf(absl::string_view path) {
  return absl::EndsWithIgnoreCase(path, ".gguf") && BaseName(path)[0] != '.';
}

bool IsModelFile(absl::string_view path) {
  const std::string name = absl::AsciiStrToLower(BaseName(path));
  return IsGguf(path) && !IsEncoderName(BaseName(path)) &&
         !absl::StartsWith(name, "imatrix") &&
         !absl::EndsWith(name, ".imatrix.gguf") &&
         !absl::StartsWith(name, "mtp-");
}

// Unsloth's own mixes come right after the standard ones of the same name.
size_t RankOf(absl::string_view quant) {
  const bool custom = absl::ConsumePrefix(&quant, "UD-");
  return 2 * (absl::c_find(kPreferred, quant) - std::begin(kPreferred)) +
         (custom ? 1 : 0);
}

}  // namespace

absl::StatusOr<ModelName> ParseModelName(absl::string_view text) {
  absl::string_view rest = absl::StripAsciiWhitespace(text);
  for (const absl::string_view prefix :
       {"https://", "http://", "www.", "huggingface.co/", "hf.co/"}) {
    if (absl::StartsWithIgnoreCase(rest, prefix)) {
      rest.remove_prefix(prefix.size());
    }
  }
  const std::vector<absl::string_view> halves = absl::StrSplit(rest, ':');
  const absl::string_view repository =
      absl::StripSuffix(absl::StripSuffix(halves[0], "/"), "/tree/main");
  const std::vector<absl::string_view> words = absl::StrSplit(repository, '/');
  if (words.size() != 2 || !absl::c_all_of(words, IsWord) ||
      halves.size() > 2 || (halves.size() == 2 && !IsWord(halves[1]))) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quoted(text),
        " is not the name of a model. Write OWNER/NAME or OWNER/NAME:QUANT, as "
        "in Qwen/Qwen3-0.6B:Q8_0, or Ollama's NAME:TAG."));
  }
  ModelName name = {.repository = std::string(repository)};
  if (halves.size() == 2 && !absl::EqualsIgnoreCase(halves[1], "latest")) {
    name.quant = absl::AsciiStrToUpper(halves[1]);
  }
  return name;
}

bool IsBetterQuant(absl::string_view a, absl::string_view b) {
  return std::pair(RankOf(a), a) < std::pair(RankOf(b), b);
}

bool MayRun(absl::string_view quant) {
  absl::ConsumePrefix(&quant, "UD-");
  return absl::c_linear_search(kPreferred, quant) || !BeginsWithQuant(quant);
}

std::vector<GgufChoice> GgufChoices(const std::vector<std::string>& paths) {
  // By stem and number of parts, then by part.
  std::map<std::pair<absl::string_view, size_t>, std::map<int, std::string>>
      models;
  for (const absl::string_view path : paths) {
    if (!IsModelFile(path)) continue;
    const Part part = PartOf(path.substr(0, path.size() - kExtensionBytes));
    if (BaseName(part.stem).empty()) continue;
    models[{part.stem, part.count}][part.number] = std::string(path);
  }

  std::vector<GgufChoice> choices;
  for (const auto& [key, parts] : models) {
    if (parts.size() != key.second) continue;
    GgufChoice& choice = choices.emplace_back(GgufChoice{QuantOf(key.first)});
    for (const auto& [number, path] : parts) choice.paths.push_back(path);
  }
  // Among files of one quant, the shortest name is the plain, unsplit model.
  absl::c_stable_sort(choices, [](const GgufChoice& a, const GgufChoice& b) {
    return a.quant == b.quant ? a.paths[0].size() < b.paths[0].size()
                              : IsBetterQuant(a.quant, b.quant);
  });
  choices.erase(std::ranges::unique(choices, {}, &GgufChoice::quant).begin(),
                choices.end());
  return choices;
}

std::string EncoderChoice(const std::vector<std::string>& paths,
                          absl::string_view model_path) {
  constexpr absl::string_view kTypes[] = {"F16", "FP16", "BF16",
                                          "F32", "FP32", "Q8_0"};
  const auto rank = [&](absl::string_view path) {
    const absl::string_view folder = absl::StripSuffix(path, BaseName(path));
    const std::string type =
        QuantOf(path.substr(0, path.size() - kExtensionBytes));
    const int nearness = absl::StartsWith(model_path, folder)
                             ? static_cast<int>(folder.size())
                             : -1;
    return std::tuple(-nearness, absl::c_find(kTypes, type), path.size());
  };
  std::string best;
  for (const std::string& path : paths) {
    if (!IsEncoderName(BaseName(path))) continue;
    if (best.empty() || rank(path) < rank(best)) best = path;
  }
  return best;
}

absl::string_view BaseName(absl::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == absl::string_view::npos ? path : path.substr(slash + 1);
}

}  // namespace motley::hub
