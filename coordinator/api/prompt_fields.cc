#include "coordinator/api/prompt_fields.h"

#include <cstddef>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "coordinator/api/request_options.h"

namespace motley {
namespace {

// To llama-server, a list without a token id in it is a list of prompts.
bool IsListOfPrompts(const Json& value) {
  return value.is_array() && absl::c_none_of(value, [](const Json& part) {
           return part.is_number();
         });
}

size_t TextBytes(const Json& content) {
  size_t bytes = 0;
  for (const Json& part : content) {
    if (part.is_string()) bytes += part.get_ref<const std::string&>().size();
  }
  return bytes;
}

absl::Status ReadPromptWithImages(const Call& call, const Json& prompt,
                                  Request& request) {
  const Json* text = FindField(prompt, "prompt_string");
  if (text == nullptr || !text->is_string()) {
    return WrongValue("prompt.prompt_string", "a string",
                      text == nullptr ? Json() : *text);
  }
  const Json none = Json::array();
  const Json* given = FindField(prompt, "multimodal_data");
  const Json& files = given == nullptr ? none : *given;
  if (!files.is_array()) {
    return WrongValue("prompt.multimodal_data", "a list", files);
  }
  const std::vector<absl::string_view> pieces =
      absl::StrSplit(text->get_ref<const std::string&>(), kMediaMarker);
  if (pieces.size() != files.size() + 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The prompt has ", files.size(), " images and ", pieces.size() - 1,
        " places for them. Write ", kMediaMarker, " once for each."));
  }
  Attachments images;
  std::string marked(pieces[0]);
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string field = absl::StrCat("multimodal_data[", i, "]");
    if (!files[i].is_string()) return WrongValue(field, "base64", files[i]);
    ASSIGN_OR_RETURN(
        const std::string mark,
        images.AddInline(files[i].get_ref<const std::string&>(), field));
    absl::StrAppend(&marked, mark, pieces[i + 1]);
  }
  return call.SetPrompt(PromptText::Markup(std::move(marked)), images, request);
}

absl::StatusOr<std::vector<int32_t>> ReadEmbeddingInput(
    const Json& input, absl::string_view name, const Service& service) {
  RETURN_IF_ERROR(service.CheckInputBytes(TextBytes(input)));
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens,
                   ReadTokens(input, name, service, {}));
  if (!input.empty() && input.front().is_string()) service.EndInput(tokens);
  return tokens;
}

}  // namespace

absl::StatusOr<std::vector<int32_t>> ReadTokens(const Json& content,
                                                absl::string_view name,
                                                const Service& service,
                                                Encoding encoding) {
  if (!content.is_string() && !content.is_array()) {
    return WrongValue(name, "a string or a list of token ids", content);
  }
  const std::string part_name = absl::StrCat(name, "[]");
  std::vector<int32_t> tokens;
  // A string iterates as a list that holds only itself.
  for (const Json& part : content) {
    const bool add_bos = std::exchange(encoding.add_bos, false);
    if (part.is_string()) {
      const PromptText text =
          encoding.parse_special ? PromptText::Markup(part.get<std::string>())
                                 : PromptText::Literal(part.get<std::string>());
      const std::vector<int32_t> more = add_bos
                                            ? service.EncodePrompt(text)
                                            : service.tokenizer().Encode(text);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else {
      ASSIGN_OR_RETURN(tokens.emplace_back(),
                       ReadToken(part, part_name, service.tokenizer()));
    }
  }
  return tokens;
}

absl::StatusOr<std::vector<const Json*>> FindPrompts(const Json& body) {
  const Json* given = FindField(body, "prompt");
  if (given == nullptr) {
    return absl::InvalidArgumentError(
        "`prompt` is missing. Send a string or a list of token ids.");
  }
  std::vector<const Json*> prompts;
  if (given->empty() || !IsListOfPrompts(*given)) {
    prompts.push_back(given);
  } else {
    prompts.reserve(given->size());
    for (const Json& prompt : *given) prompts.push_back(&prompt);
  }
  return prompts;
}

absl::Status ReadPrompt(const Call& call, Request& request) {
  ASSIGN_OR_RETURN(const std::vector<const Json*> prompts,
                   FindPrompts(call.body));
  if (prompts.size() > 1) {
    return absl::InvalidArgumentError(
        "A list of several prompts is not supported. Send a request for each; "
        "they run together.");
  }
  const Json* prompt = prompts.front();
  if (prompt->is_object()) return ReadPromptWithImages(call, *prompt, request);
  RETURN_IF_ERROR(call.service.CheckPromptBytes(TextBytes(*prompt)));
  ASSIGN_OR_RETURN(request.prompt,
                   ReadTokens(*prompt, "prompt", call.service, {}));
  return absl::OkStatus();
}

absl::StatusOr<EmbeddingRequest> ReadEmbeddingRequest(const Call& call) {
  const Json& body = call.body;
  EmbeddingRequest request;
  if (const Json* value = FindField(body, "dimensions")) {
    RETURN_IF_ERROR(
        ReadValue(*value, "dimensions", request.dimensions.emplace()));
  }
  if (const Json* norm = FindField(body, "embd_normalize")) {
    if (*norm != 2 && *norm != -1) {
      return WrongValue("embd_normalize",
                        "2 for length 1, or -1 for no scaling", *norm);
    }
    request.normalize = *norm == 2;
  }

  const char* key = FindField(body, "input") != nullptr ? "input" : "content";
  const Json* given = FindField(body, key);
  if (given == nullptr) {
    return absl::InvalidArgumentError(
        "`input` is missing. Send a string, token ids, or a list of those.");
  }
  if (!IsListOfPrompts(*given)) {
    ASSIGN_OR_RETURN(request.inputs.emplace_back(),
                     ReadEmbeddingInput(*given, key, call.service));
    return request;
  }
  RETURN_IF_ERROR(CheckEmbeddingCount(given->size()));
  for (const Json& input : *given) {
    const std::string name = absl::StrCat(key, "[", request.inputs.size(), "]");
    ASSIGN_OR_RETURN(request.inputs.emplace_back(),
                     ReadEmbeddingInput(input, name, call.service));
  }
  return request;
}

}  // namespace motley
