#include "model/tokenizer/vocabulary.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "model/tokenizer/utf8.h"

namespace motley {
namespace {

constexpr size_t kMaxTokens = size_t{1} << 24;

// These end an answer whichever token the file names as its EOS.
constexpr absl::string_view kEndSpellings[] = {
    "<|im_end|>",   "<|endoftext|>", "<|fim_pad|>", "<|repo_name|>",
    "<|file_sep|>", "<|eot_id|>",    "<|eom_id|>",  "<|end_of_text|>"};

// The byte that each character stands for, or -1. Printable bytes stand for
// themselves, and the other 68 take U+0100 onward.
constexpr auto kByteOfChar = [] {
  std::array<int16_t, 256 + 68> table = {};
  table.fill(-1);
  size_t spare = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable =
        (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[printable ? byte : spare++] = byte;
  }
  return table;
}();

// The byte in "<0x0A>".
std::optional<uint8_t> ParseByteToken(absl::string_view spelled) {
  if (spelled.size() != 6 || !absl::StartsWith(spelled, "<0x")) return {};
  uint8_t byte = 0;
  const char* const end = spelled.data() + 5;
  if (std::from_chars(end - 2, end, byte, 16).ptr != end) return {};
  return byte;
}

absl::StatusOr<std::optional<int32_t>> ReadTokenId(const Metadata& metadata,
                                                   absl::string_view role,
                                                   int32_t fallback, int size) {
  const std::string key = absl::StrCat("tokenizer.ggml.", role, "_token_id");
  ASSIGN_OR_RETURN(const int64_t id,
                   metadata.Int(key, fallback < size ? fallback : kNoToken));
  // Converters write "none" as -1, signed or not.
  if (id == kNoToken || id == std::numeric_limits<uint32_t>::max()) {
    return std::optional<int32_t>();
  }
  if (id < 0 || id >= size) {
    return DamagedTokenizer(
        absl::StrFormat("%s is %d, but there are %d tokens", key, id, size));
  }
  return std::optional(static_cast<int32_t>(id));
}

}  // namespace

bool AppendUnspelled(Spelling spelling, absl::string_view spelled,
                     std::string& bytes) {
  if (spelling == Spelling::kSentencePiece) {
    bytes += absl::StrReplaceAll(spelled, {{"\u2581", " "}});
    return true;
  }
  const size_t old_size = bytes.size();
  for (size_t at = 0; at < spelled.size();) {
    const Utf8Char c = CharAt(spelled, at);
    if (c.code >= kByteOfChar.size() || kByteOfChar[c.code] < 0) {
      bytes.resize(old_size);
      return false;
    }
    bytes += static_cast<char>(kByteOfChar[c.code]);
    at += c.bytes;
  }
  return true;
}

absl::Status DamagedTokenizer(absl::string_view cause) {
  return absl::InvalidArgumentError(
      absl::StrCat("the tokenizer is damaged: ", cause,
                   ". Download or convert the model again."));
}

absl::StatusOr<Vocabulary> Vocabulary::Load(const Metadata& metadata,
                                            Spelling spelling) {
  ASSIGN_OR_RETURN(const std::vector<absl::string_view> spelled,
                   metadata.Strings("tokenizer.ggml.tokens"));
  if (spelled.empty() || spelled.size() > kMaxTokens) {
    return DamagedTokenizer(
        absl::StrFormat("tokenizer.ggml.tokens has %d entries, not 1 to %d",
                        spelled.size(), kMaxTokens));
  }
  Vocabulary vocabulary;
  RETURN_IF_ERROR(vocabulary.ReadTypes(metadata, spelled.size()));
  RETURN_IF_ERROR(vocabulary.ReadRoles(metadata, spelling, spelled));
  vocabulary.Decode(spelling, spelled);
  return vocabulary;
}

absl::Status Vocabulary::ReadTypes(const Metadata& metadata, size_t count) {
  constexpr absl::string_view kKey = "tokenizer.ggml.token_type";
  types_.assign(count, TokenType::kNormal);
  if (!metadata.Has(kKey)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<int64_t> types, metadata.Ints(kKey));
  if (types.size() < count) {
    return DamagedTokenizer(absl::StrFormat("%s has %d entries for %d tokens",
                                            kKey, types.size(), count));
  }
  for (size_t i = 0; i < count; ++i) {
    if (types[i] >= static_cast<int>(TokenType::kNormal) &&
        types[i] <= static_cast<int>(TokenType::kByte)) {
      types_[i] = static_cast<TokenType>(types[i]);
    }
  }
  return absl::OkStatus();
}

absl::Status Vocabulary::ReadRoles(
    const Metadata& metadata, Spelling spelling,
    absl::Span<const absl::string_view> spelled) {
  const bool usual_ids = spelling == Spelling::kSentencePiece;
  ASSIGN_OR_RETURN(
      bos_, ReadTokenId(metadata, "bos", usual_ids ? 1 : kNoToken, size()));
  ASSIGN_OR_RETURN(
      eos_, ReadTokenId(metadata, "eos", usual_ids ? 2 : kNoToken, size()));
  if (eos_) end_tokens_.push_back(*eos_);
  for (const absl::string_view role : {"eot", "eom"}) {
    ASSIGN_OR_RETURN(const std::optional<int32_t> token,
                     ReadTokenId(metadata, role, kNoToken, size()));
    if (token) end_tokens_.push_back(*token);
  }
  infill_tokens_ = FindInfillTokens(metadata, spelled);
  if (infill_tokens_) {
    for (const auto& next : {infill_tokens_->project, infill_tokens_->file}) {
      if (next) end_tokens_.push_back(*next);
    }
  }

  // Files often mistype these tokens, which would let a message end its turn.
  for (int32_t token = 0; token < size(); ++token) {
    if (absl::c_linear_search(kEndSpellings, spelled[token])) {
      end_tokens_.push_back(token);
      types_[token] = TokenType::kControl;
    } else if (types_[token] == TokenType::kUserDefined &&
               IsSpelledAsControl(spelled[token])) {
      types_[token] = TokenType::kControl;
    }
  }
  absl::c_sort(end_tokens_);
  end_tokens_.erase(std::ranges::unique(end_tokens_).begin(),
                    end_tokens_.end());
  const auto make_control = [this](int32_t token) {
    if (types_[token] == TokenType::kUserDefined) {
      types_[token] = TokenType::kControl;
    }
  };
  absl::c_for_each(end_tokens_, make_control);
  if (bos_) make_control(*bos_);
  if (infill_tokens_) {
    make_control(infill_tokens_->prefix);
    make_control(infill_tokens_->suffix);
    make_control(infill_tokens_->middle);
  }
  return absl::OkStatus();
}

void Vocabulary::Decode(Spelling spelling,
                        absl::Span<const absl::string_view> spelled) {
  std::string bytes;
  std::vector<int32_t> findable;
  byte_tokens_.fill(kNoToken);
  offsets_ = {0};
  for (int32_t token = 0; token < size(); ++token) {
    const absl::string_view text = spelled[token];
    const std::optional<uint8_t> byte =
        type(token) == TokenType::kByte ? ParseByteToken(text) : std::nullopt;
    const bool is_normal =
        type(token) == TokenType::kNormal || type(token) == TokenType::kByte;
    if (byte) {
      bytes += static_cast<char>(*byte);
      byte_tokens_[*byte] = token;
    } else if (is_normal && AppendUnspelled(spelling, text, bytes)) {
      findable.push_back(token);
    } else if (type(token) != TokenType::kUnused) {
      bytes.append(text.data(), text.size());
    }
    if (type(token) == TokenType::kUnknown && unknown_ == kNoToken) {
      unknown_ = token;
    }
    offsets_.push_back(bytes.size());
  }
  bytes_.assign(bytes.begin(), bytes.end());

  normal_tokens_.reserve(findable.size());
  for (const int32_t token : findable) {
    const absl::string_view piece = Piece(token);
    if (!piece.empty()) normal_tokens_.emplace(piece, token);
    if (piece.size() == 1 && ForByte(piece.front()) == kNoToken) {
      byte_tokens_[static_cast<uint8_t>(piece.front())] = token;
    }
  }
}

}  // namespace motley
