#include "model/hub/text_metadata.h"

#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "model/hub/json.h"
#include "model/hub/vocabulary.h"
#include "model/tokenizer/utf8.h"

namespace motley::hub {
namespace {

// The checkpoint's files of settings. Any may be null.
struct Settings {
  Json model;
  Json generation;
  Json tokenizer;
  Json special_tokens;
};

absl::StatusOr<Vocabulary> ReadVocabulary(const std::string& directory,
                                          int64_t size) {
  std::string path = directory + "/tokenizer.json";
  ASSIGN_OR_RETURN(const Json json, Json::ReadOptional(path));
  absl::StatusOr<Vocabulary> vocabulary;
  if (json.is_null()) {
    path = directory + "/tokenizer.model";
    const absl::StatusOr<MappedMemory> file = MappedMemory::OfFile(path);
    if (absl::IsNotFound(file.status())) {
      return absl::NotFoundError(
          directory +
          " has neither tokenizer.json nor tokenizer.model. Download the "
          "model's tokenizer too.");
    }
    RETURN_IF_ERROR(file.status());
    vocabulary = ParseSentencePiece(file->text(), size);
  } else {
    vocabulary = ParseTokenizerJson(json, size);
  }
  RETURN_IF_ERROR(WithContext(vocabulary.status(), path));
  return vocabulary;
}

// tokenizer_config.json can list tokens that the tokenizer's own file lacks.
// The model can neither read nor write those beyond its embedding.
absl::Status AddLateTokens(const Json& listed, Vocabulary& vocabulary) {
  for (const auto& [key, token] : listed.Members()) {
    size_t id = 0;
    if (!absl::SimpleAtoi(key, &id) || id >= vocabulary.tokens.size()) continue;
    RETURN_IF_ERROR(AddToken(static_cast<int64_t>(id), token, vocabulary));
  }
  return absl::OkStatus();
}

absl::Status WriteVocabulary(const Vocabulary& vocabulary, GgufWriter& writer) {
  std::vector<std::string> texts;
  std::vector<int32_t> kinds;
  std::vector<float> scores;
  absl::flat_hash_set<absl::string_view> seen;
  for (const Token& token : vocabulary.tokens) {
    if (!token.text.empty() && !seen.insert(token.text).second) {
      return absl::InvalidArgumentError(
          absl::StrFormat("token %s has two ids. Use tokenizer files of one "
                          "and the same model.",
                          Quoted(token.text)));
    }
    texts.push_back(token.text.empty() ? absl::StrCat("[PAD", texts.size(), "]")
                                       : token.text);
    kinds.push_back(static_cast<int32_t>(token.kind));
    scores.push_back(token.score);
  }
  writer.SetStrings("tokenizer.ggml.tokens", texts);
  writer.SetInt32s("tokenizer.ggml.token_type", kinds);
  if (vocabulary.pre_tokenizer.empty()) {
    writer.SetString("tokenizer.ggml.model", "llama");
    writer.SetFloats("tokenizer.ggml.scores", scores);
    writer.SetBool("tokenizer.ggml.add_space_prefix",
                   vocabulary.add_space_prefix);
  } else {
    writer.SetString("tokenizer.ggml.model", "gpt2");
    writer.SetString("tokenizer.ggml.pre", vocabulary.pre_tokenizer);
    writer.SetStrings("tokenizer.ggml.merges", vocabulary.merges);
  }
  return absl::OkStatus();
}

// The ids that the files give a role such as "eos", the surest first. The
// tokenizer names a token; the other files give an id or a list of them.
std::vector<uint32_t> IdsOf(absl::string_view role, const Settings& settings,
                            const std::vector<Token>& tokens) {
  std::vector<uint32_t> ids;
  const auto add = [&](int64_t id) {
    if (id >= 0 && id < std::ssize(tokens) && !absl::c_linear_search(ids, id)) {
      ids.push_back(static_cast<uint32_t>(id));
    }
  };
  const std::string key = absl::StrCat(role, "_token");
  const Json named = settings.tokenizer[key].Or(settings.special_tokens[key]);
  if (const absl::string_view text = named["content"].Or(named).String();
      !text.empty()) {
    add(absl::c_find_if(tokens,
                        [&](const Token& t) { return t.text == text; }) -
        tokens.begin());
  }
  const Json listed =
      settings.generation[key + "_id"].Or(settings.model[key + "_id"]);
  add(listed.Int().value_or(-1));
  for (const Json& id : listed.Elements()) add(id.Int().value_or(-1));
  return ids;
}

void WriteSpecialTokens(const Vocabulary& vocabulary, const Settings& settings,
                        GgufWriter& writer) {
  const auto write = [&](absl::string_view role,
                         const std::vector<const char*>& keys) {
    const std::vector<uint32_t> ids = IdsOf(role, settings, vocabulary.tokens);
    for (size_t i = 0; i < ids.size() && i < keys.size(); ++i) {
      writer.SetUint32(absl::StrCat("tokenizer.ggml.", keys[i], "_token_id"),
                       ids[i]);
    }
    return !ids.empty();
  };
  const bool has_bos = write("bos", {"bos"});
  write("eos", {"eos", "eot", "eom"});  // Each of them ends an answer.
  write("unk", {"unknown"});
  write("pad", {"padding"});
  writer.SetBool("tokenizer.ggml.add_bos_token",
                 has_bos && settings.tokenizer["add_bos_token"].Bool().value_or(
                                vocabulary.add_bos.value_or(true)));
}

bool IsUtf8(absl::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Utf8Char c = CharAt(text, at);
    if (c.code == 0xFFFD && c.bytes == 1) return false;
    at += c.bytes;
  }
  return true;
}

// Empty if the file is missing or blank. Lines end as they do for Python.
absl::StatusOr<std::string> ReadTemplateFile(const std::string& path) {
  const absl::StatusOr<MappedMemory> file = MappedMemory::OfFile(path);
  if (absl::IsNotFound(file.status())) return std::string();
  RETURN_IF_ERROR(file.status());
  const auto text = absl::StripPrefix(file->text(), "\xEF\xBB\xBF");
  if (!IsUtf8(text)) {
    return absl::InvalidArgumentError(path +
                                      " is not UTF-8. Save it as UTF-8.");
  }
  if (absl::StripAsciiWhitespace(text).empty()) return std::string();
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

// Empty if there is none.
absl::StatusOr<std::string> ReadChatTemplate(const std::string& directory,
                                             const Settings& settings) {
  ASSIGN_OR_RETURN(std::string own_file,
                   ReadTemplateFile(directory + "/chat_template.jinja"));
  if (!own_file.empty()) return own_file;
  ASSIGN_OR_RETURN(const Json separate,
                   Json::ReadOptional(directory + "/chat_template.json"));
  const Json value =
      settings.tokenizer["chat_template"].Or(separate["chat_template"]);
  for (const Json& named : value.Elements()) {
    if (named["name"].String() == "default") {
      return std::string(named["template"].String());
    }
  }
  return std::string(value.String());
}

void WriteSampling(const Json& generation, GgufWriter& writer) {
  if (generation["do_sample"].Bool() != true) return;
  if (const auto k = generation["top_k"].Int();
      k && *k >= 0 && *k <= INT32_MAX) {
    writer.SetInt32("general.sampling.top_k", static_cast<int32_t>(*k));
  }
  for (const auto& [from, to] :
       {std::pair("temperature", "general.sampling.temp"),
        std::pair("top_p", "general.sampling.top_p")}) {
    if (const auto value = generation[from].Number()) {
      writer.SetFloat(to, static_cast<float>(*value));
    }
  }
}

}  // namespace

absl::Status WriteTextMetadata(const std::string& directory, int64_t size,
                               GgufWriter& writer) {
  const auto read = [&](absl::string_view name) {
    return Json::ReadOptional(absl::StrCat(directory, "/", name, ".json"));
  };
  Settings settings;
  ASSIGN_OR_RETURN(settings.model, read("config"));
  settings.model = settings.model["text_config"].Or(settings.model);
  ASSIGN_OR_RETURN(settings.generation, read("generation_config"));
  ASSIGN_OR_RETURN(settings.tokenizer, read("tokenizer_config"));
  ASSIGN_OR_RETURN(settings.special_tokens, read("special_tokens_map"));

  ASSIGN_OR_RETURN(Vocabulary vocabulary, ReadVocabulary(directory, size));
  RETURN_IF_ERROR(WithContext(
      AddLateTokens(settings.tokenizer["added_tokens_decoder"], vocabulary),
      directory + "/tokenizer_config.json"));
  RETURN_IF_ERROR(WithContext(WriteVocabulary(vocabulary, writer), directory));
  WriteSpecialTokens(vocabulary, settings, writer);
  WriteSampling(settings.generation, writer);
  ASSIGN_OR_RETURN(const std::string chat_template,
                   ReadChatTemplate(directory, settings));
  if (!chat_template.empty()) {
    writer.SetString("tokenizer.chat_template", chat_template);
  }
  return absl::OkStatus();
}

}  // namespace motley::hub
