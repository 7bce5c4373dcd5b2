#include <optional>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "model/gguf/printable.h"
#include "model/tokenizer/pair_merger.h"
#include "model/tokenizer/text_encoder.h"
#include "model/tokenizer/word_pattern.h"

namespace motley {
namespace {

// What a value of tokenizer.ggml.pre selects.
struct Dialect {
  absl::string_view names;  // Separated by spaces.
  WordPattern pattern;
  // Llama 3 and its heirs begin prompts with a BOS, and do not merge a word
  // that is a token as it stands.
  bool like_llama3 = false;
};

constexpr Dialect kDialects[] = {
    {"qwen2 deepseek-r1-qwen f2llmv2 grok-2 hunyuan kormo megrez solar-open "
     "stablelm2",
     WordPattern::kQwen2},
    {"qwen35", WordPattern::kQwen35},
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 jina-v5-nano lfm2 midm-2.0 "
     "pixtral",
     WordPattern::kLlama3, true},
    {"chatglm-bpe dbrx glm4 smaug-bpe", WordPattern::kLlama3},
    {"gpt-2 a.x-4.0 exaone4 gigachat granite-docling jais jina-de jina-es "
     "jina-v1-en jina-v2-code jina-v2-de jina-v2-es mellum modern-bert mpt "
     "olmo phi-2 roberta-bpe trillion",
     WordPattern::kGpt2},
    {"smollm codeshell command-r exaone mellum2 minerva-7b refact starcoder",
     WordPattern::kSmolLm},
};

absl::StatusOr<Dialect> ReadDialect(const Metadata& metadata) {
  ASSIGN_OR_RETURN(const absl::string_view name,
                   metadata.String("tokenizer.ggml.pre", ""));
  if (name.empty()) {
    return absl::InvalidArgumentError(
        "the file does not say how to split words (tokenizer.ggml.pre is "
        "missing). Download a newer file, or convert the model again.");
  }
  for (const Dialect& dialect : kDialects) {
    const std::vector<absl::string_view> names =
        absl::StrSplit(dialect.names, ' ');
    if (absl::c_linear_search(names, name)) return dialect;
  }
  return absl::UnimplementedError(absl::StrFormat(
      "the pre-tokenizer \"%s\" (tokenizer.ggml.pre) is not supported. Use a "
      "model with qwen2, qwen35, llama-bpe, gpt-2 or smollm.",
      Printable(name)));
}

using MergeTable = absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge>;

// Leaves out merges that take or make anything but normal tokens.
absl::StatusOr<MergeTable> ReadMerges(const Metadata& metadata,
                                      const Vocabulary& vocabulary) {
  ASSIGN_OR_RETURN(const std::vector<absl::string_view> lines,
                   metadata.Strings("tokenizer.ggml.merges"));
  MergeTable merges;
  merges.reserve(lines.size());
  std::string bytes;
  for (size_t rank = 0; rank < lines.size(); ++rank) {
    const absl::string_view line = lines[rank];
    const size_t space = line.find(' ', 1);
    if (space == absl::string_view::npos) {
      return DamagedTokenizer(absl::StrFormat(
          "entry %d of tokenizer.ggml.merges is not a pair", rank));
    }
    bytes.clear();
    AppendUnspelled(Spelling::kByteLevel, line.substr(0, space), bytes);
    const size_t left_bytes = bytes.size();
    AppendUnspelled(Spelling::kByteLevel, line.substr(space + 1), bytes);
    const absl::string_view both = bytes;
    const int32_t left = vocabulary.Find(both.substr(0, left_bytes));
    const int32_t right = vocabulary.Find(both.substr(left_bytes));
    const int32_t joined = vocabulary.Find(both);
    if (left != kNoToken && right != kNoToken && joined != kNoToken) {
      merges.try_emplace({left, right},
                         Merge{static_cast<uint32_t>(rank), joined});
    }
  }
  return merges;
}

class BytePairEncoder : public TextEncoder {
 public:
  BytePairEncoder(const Dialect& dialect, MergeTable merges)
      : dialect_(dialect), merges_(std::move(merges)) {}

  void Encode(const Vocabulary& vocabulary, absl::string_view text,
              std::vector<int32_t>& tokens) const override {
    PairMerger merger;
    std::vector<Symbol> symbols;
    while (!text.empty()) {
      const absl::string_view word =
          text.substr(0, FirstWordBytes(dialect_.pattern, text));
      text.remove_prefix(word.size());
      const int32_t whole =
          dialect_.like_llama3 ? vocabulary.Find(word) : kNoToken;
      if (whole != kNoToken) {
        tokens.push_back(whole);
        continue;
      }
      symbols.clear();
      for (uint32_t i = 0; i < word.size(); ++i) {
        // SmolLM has no token for some control characters, and was trained
        // with them left out.
        int32_t token = vocabulary.ForByte(word[i]);
        if (token == kNoToken) token = vocabulary.unknown();
        if (token != kNoToken) symbols.push_back({token, i, i + 1});
      }
      merger.MergeAll(symbols, [this](const Symbol& left, const Symbol& right) {
        const auto found = merges_.find({left.token, right.token});
        return found == merges_.end() ? std::nullopt
                                      : std::optional(found->second);
      });
      for (const Symbol& symbol : symbols) tokens.push_back(symbol.token);
    }
  }

  bool usually_wants_bos() const override { return dialect_.like_llama3; }

 private:
  Dialect dialect_;
  MergeTable merges_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TextEncoder>> LoadBytePairEncoder(
    const Metadata& metadata, const Vocabulary& vocabulary) {
  ASSIGN_OR_RETURN(const Dialect dialect, ReadDialect(metadata));
  ASSIGN_OR_RETURN(MergeTable merges, ReadMerges(metadata, vocabulary));
  return std::make_unique<BytePairEncoder>(dialect, std::move(merges));
}

}  // namespace motley
