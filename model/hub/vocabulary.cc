#include "model/hub/vocabulary.h"

#include <bit>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "google/protobuf/unknown_field_set.h"

namespace motley::hub {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

absl::Status Damaged(absl::string_view how) {
  return absl::DataLossError(
      absl::StrFormat("the file is damaged: %s. Download it again.", how));
}

absl::Status Unsupported(absl::string_view what) {
  return absl::UnimplementedError(absl::StrCat(
      what,
      " is not supported. Use a model that splits text as Qwen, Llama, SmolLM "
      "or GPT-2 does."));
}

absl::Status SetToken(int64_t id, Token token, Vocabulary& vocabulary) {
  if (id < 0 || id >= std::ssize(vocabulary.tokens)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "token %s has no id below config.json's vocab_size of %d. Use files "
        "of one and the same model.",
        Quoted(token.text), vocabulary.tokens.size()));
  }
  vocabulary.tokens[id] = std::move(token);
  return absl::OkStatus();
}

// Spells out what a normalizer or a pre-tokenizer does, so that it can be
// recognised, or else shown.
void Describe(const Json& step, std::vector<std::string>& steps) {
  if (step.is_null()) return;
  const absl::string_view type = step["type"].String();
  const auto add = [&](const auto&... details) {
    steps.push_back(absl::StrCat(type, "(", details..., ")"));
  };
  if (type == "Sequence") {
    for (const Json& inner :
         step["pretokenizers"].Or(step["normalizers"]).Elements()) {
      Describe(inner, steps);
    }
  } else if (type == "ByteLevel") {
    add(step["use_regex"].Bool() != false ? "regex" : "",
        step["add_prefix_space"].Bool() == true ? "+prefix" : "");
  } else if (type == "Digits") {
    add(step["individual_digits"].Bool() == true ? "each" : "runs");
  } else if (type == "Split") {
    // The known patterns match all text, so these two mean the same.
    const absl::string_view behavior = step["behavior"].String();
    const bool keeps_matches =
        behavior == "Isolated" ||
        (behavior == "Removed" && step["invert"].Bool() == true);
    add(step["pattern"]["Regex"].String(), keeps_matches ? "" : behavior);
  } else if (type == "Metaspace") {
    const bool bare = step["prepend_scheme"].String() == "never" ||
                      step["add_prefix_space"].Bool() == false;
    add(step["replacement"].String(), bare ? "" : "+prefix");
  } else if (type == "Prepend") {
    add(step["prepend"].String());
  } else if (type == "Replace") {
    add(step["pattern"]["String"].String(), ">", step["content"].String());
  } else if (type != "NFC") {  // GGUF takes text to be composed already.
    add();
  }
}

std::string SplitWords(absl::string_view word, absl::string_view letters,
                       absl::string_view digits) {
  return absl::StrCat(
      R"re(Split((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?)re", word,
      "+|", digits, R"re(| ?[^\s)re", letters,
      R"re(\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+) ByteLevel())re");
}

absl::Status RecognisePipeline(const Json& json, Vocabulary& vocabulary) {
  std::vector<std::string> steps;
  Describe(json["normalizer"], steps);
  Describe(json["pre_tokenizer"], steps);
  const std::string pipeline = absl::StrJoin(steps, " ");
  const struct {
    std::string pipeline;
    const char* pre_tokenizer;
    bool add_space_prefix = false;
  } known[] = {
      {SplitWords(R"(\p{L})", R"(\p{L})", R"(\p{N})"), "qwen2"},
      {SplitWords(R"([\p{L}\p{M}])", R"(\p{L}\p{M})", R"(\p{N})"), "qwen35"},
      {SplitWords(R"(\p{L})", R"(\p{L})", R"(\p{N}{1,3})"), "llama-bpe"},
      {"ByteLevel(regex)", "gpt-2"},
      {"Digits(each) ByteLevel(regex)", "smollm"},
      {"Prepend(▁) Replace( >▁)", "", true},
      {"Metaspace(▁+prefix)", "", true},
      {"Replace( >▁)", ""},
      {"Metaspace(▁)", ""},
  };
  for (const auto& entry : known) {
    if (entry.pipeline != pipeline) continue;
    vocabulary.pre_tokenizer = entry.pre_tokenizer;
    vocabulary.add_space_prefix = entry.add_space_prefix;
    return absl::OkStatus();
  }
  return Unsupported("the pre-tokenizer " + Quoted(pipeline.substr(0, 400)));
}

// A merge is "left right", or ["left", "right"] in newer files.
absl::StatusOr<std::pair<absl::string_view, absl::string_view>> PartsOf(
    const Json& merge) {
  std::vector<absl::string_view> parts;
  if (merge.is_array()) {
    for (const Json& part : merge.Elements()) parts.push_back(part.String());
  } else {
    parts = absl::StrSplit(merge.String(), ' ');
  }
  if (parts.size() != 2 || parts[0].empty() || parts[1].empty()) {
    return Damaged("a merge is not a pair of tokens");
  }
  return std::pair(parts[0], parts[1]);
}

// SentencePiece joins whichever neighbours make the best-scoring token, so
// scores that fall with the rank of a token's first merge give the same order.
absl::Status ReadMerges(const Json& model, Vocabulary& vocabulary) {
  constexpr float kNeverMerged = -1e9;
  absl::flat_hash_map<absl::string_view, Token*> tokens;
  for (Token& token : vocabulary.tokens) {
    token.score = kNeverMerged;
    tokens[token.text] = &token;
  }
  if (!model["merges"].is_array()) return Damaged("it has no merges");
  float score = 0;
  for (const Json& merge : model["merges"].Elements()) {
    ASSIGN_OR_RETURN(const auto parts, PartsOf(merge));
    std::string text = absl::StrCat(parts.first, " ", parts.second);
    const auto joined = tokens.find(absl::StrCat(parts.first, parts.second));
    if (joined == tokens.end()) {
      return Damaged("the merge " + Quoted(text) + " makes no token");
    }
    if (!vocabulary.pre_tokenizer.empty()) {
      vocabulary.merges.push_back(std::move(text));
    } else if (joined->second->score == kNeverMerged) {
      joined->second->score = --score;
    }
  }
  return absl::OkStatus();
}

bool BeginsWithSpecialToken(const Json& processor) {
  for (const Json& inner : processor["processors"].Elements()) {
    if (BeginsWithSpecialToken(inner)) return true;
  }
  const std::vector<Json> parts = processor["single"].Elements();
  return !parts.empty() && !parts[0]["SpecialToken"].is_null();
}

// One protobuf message, read by the numbers of its fields.
class Message {
 public:
  explicit Message(absl::string_view bytes)
      : valid_(bytes.size() <= Json::kMaxBytes &&
               fields_.ParseFromArray(bytes.data(),
                                      static_cast<int>(bytes.size()))) {}

  bool valid() const { return valid_; }

  std::vector<absl::string_view> Strings(int number) const {
    std::vector<absl::string_view> strings;
    for (const auto* field :
         Find(number, UnknownField::TYPE_LENGTH_DELIMITED)) {
      strings.emplace_back(field->length_delimited());
    }
    return strings;
  }
  absl::string_view String(int number) const {
    const auto strings = Strings(number);
    return strings.empty() ? "" : strings.back();
  }
  uint64_t Int(int number, uint64_t fallback) const {
    const auto found = Find(number, UnknownField::TYPE_VARINT);
    return found.empty() ? fallback : found.back()->varint();
  }
  float Float(int number) const {
    const auto found = Find(number, UnknownField::TYPE_FIXED32);
    return found.empty() ? 0 : std::bit_cast<float>(found.back()->fixed32());
  }

 private:
  std::vector<const UnknownField*> Find(int number,
                                        UnknownField::Type type) const {
    std::vector<const UnknownField*> found;
    for (int i = 0; i < fields_.field_count(); ++i) {
      const UnknownField& field = fields_.field(i);
      if (field.number() == number && field.type() == type) {
        found.push_back(&field);
      }
    }
    return found;
  }

  UnknownFieldSet fields_;
  bool valid_;
};

}  // namespace

absl::StatusOr<Vocabulary> ParseTokenizerJson(const Json& json, int64_t size) {
  const Json model = json["model"];
  if (const absl::string_view type = model["type"].String();
      !type.empty() && type != "BPE") {
    return Unsupported("the tokenizer model " + Quoted(type));
  }
  if (!model["vocab"].is_object()) return Damaged("it has no vocabulary");
  Vocabulary vocabulary = {
      .tokens = std::vector<Token>(size),
      .add_bos = BeginsWithSpecialToken(json["post_processor"])};
  RETURN_IF_ERROR(RecognisePipeline(json, vocabulary));

  for (const auto& [text, id] : model["vocab"].Members()) {
    TokenType kind = TokenType::kNormal;
    if (vocabulary.pre_tokenizer.empty()) {
      if (text == model["unk_token"].String()) kind = TokenType::kUnknown;
      if (text.size() == 6 && absl::StartsWith(text, "<0x") && text[5] == '>') {
        kind = TokenType::kByte;
      }
    }
    RETURN_IF_ERROR(
        SetToken(id.Int().value_or(-1), {std::string(text), kind}, vocabulary));
  }
  RETURN_IF_ERROR(ReadMerges(model, vocabulary));
  for (const Json& token : json["added_tokens"].Elements()) {
    RETURN_IF_ERROR(
        AddToken(token["id"].Int().value_or(-1), token, vocabulary));
  }
  return vocabulary;
}

absl::StatusOr<Vocabulary> ParseSentencePiece(absl::string_view bytes,
                                              int64_t size) {
  // From sentencepiece_model.proto.
  constexpr int kPieces = 1, kTrainer = 2, kNormalizer = 3;  // ModelProto
  constexpr int kText = 1, kScore = 2, kKind = 3;            // SentencePiece
  constexpr int kModelType = 3, kBpe = 2;                    // TrainerSpec
  constexpr int kCharacterMap = 2, kAddDummyPrefix = 3;      // NormalizerSpec

  const Message model(bytes);
  if (!model.valid() || model.Strings(kPieces).empty()) {
    return Damaged("it is not a SentencePiece model");
  }
  if (Message(model.String(kTrainer)).Int(kModelType, 1) != kBpe) {
    return Unsupported("a SentencePiece model other than BPE");
  }
  const Message normalizer(model.String(kNormalizer));
  if (!normalizer.String(kCharacterMap).empty()) {
    return Unsupported("a SentencePiece model that normalises text");
  }
  Vocabulary vocabulary = {
      .tokens = std::vector<Token>(size),
      .add_space_prefix = normalizer.Int(kAddDummyPrefix, 1) != 0};
  int64_t id = 0;
  for (const absl::string_view encoded : model.Strings(kPieces)) {
    const Message piece(encoded);
    const uint64_t kind = piece.Int(kKind, 1);
    if (!piece.valid() || kind < 1 || kind > 6) {
      return Damaged(absl::StrCat("piece ", id, " is unreadable"));
    }
    RETURN_IF_ERROR(
        SetToken(id++,
                 {std::string(piece.String(kText)),
                  static_cast<TokenType>(kind), piece.Float(kScore)},
                 vocabulary));
  }
  return vocabulary;
}

absl::Status AddToken(int64_t id, const Json& token, Vocabulary& vocabulary) {
  const absl::string_view text = token["content"].String();
  if (text.empty()) return Damaged("an added token has no text");
  if (id >= 0 && id < std::ssize(vocabulary.tokens)) {
    const Token& old = vocabulary.tokens[id];
    if (old.text == text && old.kind != TokenType::kNormal &&
        old.kind != TokenType::kUserDefined) {
      return absl::OkStatus();
    }
  }
  const bool control =
      token["special"].Bool() == true || IsSpelledAsControl(text);
  return SetToken(id,
                  {std::string(text),
                   control ? TokenType::kControl : TokenType::kUserDefined},
                  vocabulary);
}

}  // namespace motley::hub
