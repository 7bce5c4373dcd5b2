// Builds the metadata of tiny tokenizers in memory.

#ifndef MOTLEY_TESTS_TOKENIZER_TEST_VOCABULARY_H_
#define MOTLEY_TESTS_TOKENIZER_TEST_VOCABULARY_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "model/gguf/metadata.h"
#include "model/tokenizer/tokenizer.h"
#include "model/tokenizer/utf8.h"
#include "model/tokenizer/vocabulary.h"

namespace motley {

class TestVocabulary {
 public:
  // Tokens 0 to 255 are the bytes. Each of `merges` adds the token it makes.
  static TestVocabulary ByteLevel(const std::string& pre,
                                  const std::vector<std::string>& merges = {}) {
    TestVocabulary vocabulary;
    vocabulary.Set("tokenizer.ggml.model", "gpt2");
    vocabulary.Set("tokenizer.ggml.pre", pre);
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool hidden =
          byte <= 0x20 || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD;
      vocabulary.Add(ToUtf8(hidden ? spare++ : byte));
    }
    vocabulary.merges = merges;
    for (std::string merge : merges) {
      std::erase(merge, ' ');
      vocabulary.Add(merge);
    }
    return vocabulary;
  }

  // Starts with <unk>, <s> and </s>. Earlier `pieces` score higher.
  static TestVocabulary SentencePiece(const std::vector<std::string>& pieces,
                                      bool has_bytes = true) {
    TestVocabulary vocabulary;
    vocabulary.Set("tokenizer.ggml.model", "llama");
    vocabulary.Add("<unk>", TokenType::kUnknown);
    vocabulary.Add("<s>", TokenType::kControl);
    vocabulary.Add("</s>", TokenType::kControl);
    for (int byte = 0; has_bytes && byte < 256; ++byte) {
      vocabulary.Add(absl::StrFormat("<0x%02X>", byte), TokenType::kByte);
    }
    for (const std::string& piece : pieces) vocabulary.Add(piece);
    return vocabulary;
  }

  int32_t Add(const std::string& spelling,
              TokenType type = TokenType::kNormal) {
    const auto token = static_cast<int32_t>(tokens.size());
    tokens.push_back(spelling);
    types.push_back(static_cast<int32_t>(type));
    scores.push_back(static_cast<float>(-token));
    return token;
  }

  void Set(const std::string& key, const std::string& text) {
    entries_[key] = {ValueType::kString, false, 1, Encode(text)};
  }
  void Set(const std::string& key, int64_t number) {
    entries_[key] = {ValueType::kInt64, false, 1, Encode(number)};
  }

  // Valid until this object changes.
  Metadata metadata() {
    SetList("tokenizer.ggml.tokens", ValueType::kString, tokens);
    SetList("tokenizer.ggml.token_type", ValueType::kInt32, types);
    SetList("tokenizer.ggml.scores", ValueType::kFloat32, scores);
    SetList("tokenizer.ggml.merges", ValueType::kString, merges);
    Metadata metadata;
    for (const auto& [key, entry] : entries_) {
      metadata.Add(key, {entry.type, entry.is_array, entry.count, entry.bytes});
    }
    return metadata;
  }

  std::vector<std::string> tokens;
  std::vector<int32_t> types;
  std::vector<float> scores;
  std::vector<std::string> merges;

 private:
  struct Entry {
    ValueType type;
    bool is_array;
    uint64_t count;
    std::string bytes;
  };

  template <typename Number>
  static std::string Encode(Number number) {
    return {reinterpret_cast<const char*>(&number), sizeof(number)};
  }
  static std::string Encode(const std::string& text) {
    return Encode<uint64_t>(text.size()) + text;
  }

  template <typename T>
  void SetList(const std::string& key, ValueType type,
               const std::vector<T>& items) {
    Entry& entry = entries_[key] = {type, true, items.size(), ""};
    for (const T& item : items) entry.bytes += Encode(item);
  }

  std::map<std::string, Entry> entries_;
};

// The pieces of `text` with slashes between, and control tokens in brackets.
inline std::string ShowTokens(const Tokenizer& tokenizer,
                              const PromptText& text) {
  return absl::StrJoin(
      tokenizer.Encode(text), "/", [&](std::string* out, int32_t token) {
        const std::string piece(tokenizer.Piece(token));
        *out += tokenizer.IsControl(token) ? "[" + piece + "]" : piece;
      });
}

}  // namespace motley

#endif  // MOTLEY_TESTS_TOKENIZER_TEST_VOCABULARY_H_
