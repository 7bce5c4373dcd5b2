#include <bit>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "model/tokenizer/pair_merger.h"
#include "model/tokenizer/text_encoder.h"
#include "model/tokenizer/utf8.h"

namespace motley {
namespace {

// A higher score gets a lower rank. Ordering the bits gives NaN a place too.
uint32_t RankOf(double score) {
  constexpr uint32_t kSign = 0x80000000;
  // Adding zero turns -0 into +0.
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(score) + 0.0F);
  return (bits & kSign) != 0 ? bits : kSign - 1 - bits;
}

class SentencePieceEncoder : public TextEncoder {
 public:
  SentencePieceEncoder(std::vector<uint32_t> ranks, bool adds_space)
      : ranks_(std::move(ranks)), adds_space_(adds_space) {}

  void Encode(const Vocabulary& vocabulary, absl::string_view text,
              std::vector<int32_t>& tokens) const override {
    std::string spaced = adds_space_ ? " " : "";
    AppendUnspelled(Spelling::kSentencePiece, text, spaced);
    const auto bytes_of = [&spaced](uint32_t begin, uint32_t end) {
      return absl::string_view(spaced).substr(begin, end - begin);
    };

    std::vector<Symbol> symbols;
    for (uint32_t at = 0; at < spaced.size(); at = symbols.back().end) {
      const auto end = static_cast<uint32_t>(at + CharAt(spaced, at).bytes);
      symbols.push_back({vocabulary.Find(bytes_of(at, end)), at, end});
    }
    PairMerger().MergeAll(
        symbols,
        [&](const Symbol& left, const Symbol& right) -> std::optional<Merge> {
          const int32_t token =
              vocabulary.Find(bytes_of(left.begin, right.end));
          if (token == kNoToken) return std::nullopt;
          return Merge{ranks_[token], token};
        });

    for (const Symbol& symbol : symbols) {
      if (symbol.token != kNoToken) {
        tokens.push_back(symbol.token);
      } else {
        SpellAsBytes(vocabulary, bytes_of(symbol.begin, symbol.end), tokens);
      }
    }
  }

  bool usually_wants_bos() const override { return true; }

 private:
  // A run of bytes that have no tokens becomes one unknown token.
  static void SpellAsBytes(const Vocabulary& vocabulary,
                           absl::string_view bytes,
                           std::vector<int32_t>& tokens) {
    const int32_t unknown = vocabulary.unknown();
    for (const char byte : bytes) {
      if (vocabulary.ForByte(byte) != kNoToken) {
        tokens.push_back(vocabulary.ForByte(byte));
      } else if (unknown != kNoToken &&
                 (tokens.empty() || tokens.back() != unknown)) {
        tokens.push_back(unknown);
      }
    }
  }

  std::vector<uint32_t> ranks_;  // By token.
  bool adds_space_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TextEncoder>> LoadSentencePieceEncoder(
    const Metadata& metadata, const Vocabulary& vocabulary) {
  constexpr absl::string_view kKey = "tokenizer.ggml.scores";
  std::vector<uint32_t> ranks(vocabulary.size());
  if (metadata.Has(kKey)) {
    ASSIGN_OR_RETURN(const std::vector<double> scores, metadata.Floats(kKey));
    if (scores.size() < ranks.size()) {
      return DamagedTokenizer(absl::StrFormat("%s has %d entries for %d tokens",
                                              kKey, scores.size(),
                                              ranks.size()));
    }
    for (size_t i = 0; i < ranks.size(); ++i) ranks[i] = RankOf(scores[i]);
  }
  ASSIGN_OR_RETURN(const int64_t adds_space,
                   metadata.Int("tokenizer.ggml.add_space_prefix", 1));
  return std::make_unique<SentencePieceEncoder>(std::move(ranks),
                                                adds_space != 0);
}

}  // namespace motley
