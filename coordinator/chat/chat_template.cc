#include "coordinator/chat/chat_template.h"

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "coordinator/chat/jinja/evaluator.h"
#include "coordinator/chat/jinja/parser.h"
#include "coordinator/chat/jinja/value.h"
#include "coordinator/chat/usual_formats.h"
#include "nlohmann/json.hpp"

namespace motley {
namespace {

using jinja::Budget;
using jinja::Origin;
using jinja::Text;
using jinja::Value;
using Json = nlohmann::ordered_json;

// Some templates spell a control token as '<|' + message.role + '|>', so these
// count as markup. Any other role is the caller's text.
constexpr absl::string_view kStandardRoles[] = {
    "system",   "developer", "user",  "assistant",  "tool",
    "function", "ipython",   "model", "observation"};

// Where a value lies among the variables.
enum class Place : uint8_t { kTop, kMessages, kMessage, kRole, kElsewhere };

Place PlaceOfMember(Place object, absl::string_view key) {
  if (object == Place::kTop && key == "messages") return Place::kMessages;
  if (object == Place::kMessage && key == "role") return Place::kRole;
  return Place::kElsewhere;
}

Value ToValue(Budget& budget, const Json& json, Place place, int depth);

jinja::Dict ToDict(Budget& budget, const Json& object, Place place, int depth) {
  jinja::Dict dict(budget);
  for (const auto& [key, member] : object.get_ref<const Json::object_t&>()) {
    dict.Add(Text(budget, key, Origin::kLiteral),
             ToValue(budget, member, PlaceOfMember(place, key), depth + 1));
  }
  return dict;
}

Value ToValue(Budget& budget, const Json& json, Place place, int depth) {
  if (depth > Value::kMaxDepth) {
    budget.Exceed(absl::StrCat(Value::kMaxDepth, " levels of nested values"));
  }
  if (!budget.ok()) return {};
  if (json.is_string()) {
    const auto& text = json.get_ref<const std::string&>();
    const bool is_markup =
        place == Place::kRole && absl::c_linear_search(kStandardRoles, text);
    return Text(budget, text, is_markup ? Origin::kMarkup : Origin::kLiteral);
  }
  if (json.is_object()) return ToDict(budget, json, place, depth);
  if (json.is_array()) {
    const Place inner =
        place == Place::kMessages ? Place::kMessage : Place::kElsewhere;
    jinja::List list(budget);
    for (const Json& item : json) {
      list.Add(ToValue(budget, item, inner, depth + 1));
    }
    return list;
  }
  if (json.is_boolean()) return Value::Bool(json.get<bool>());
  if (json.is_number_unsigned()) return Value::Unsigned(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::Int(json.get<int64_t>());
  if (json.is_number_float()) return Value::Float(json.get<double>());
  return Value::None();
}

absl::Status Explain(const absl::Status& failure) {
  const absl::string_view cause = failure.message();
  if (absl::IsFailedPrecondition(failure)) {
    return absl::InvalidArgumentError(
        absl::StrCat("The chat template refuses this conversation: ", cause));
  }
  if (absl::IsResourceExhausted(failure)) {
    return absl::InvalidArgumentError(
        absl::StrCat("The chat template needs more than ", cause,
                     ". Send a smaller conversation."));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "The chat template failed at ", cause,
      ". Check that the messages and tools have the fields that this model "
      "expects."));
}

class JinjaChatTemplate : public ChatTemplate {
 public:
  JinjaChatTemplate(absl::string_view source, jinja::Block program,
                    absl::string_view bos_token, absl::string_view eos_token)
      : source_(source),
        program_(std::move(program)),
        bos_token_(bos_token),
        eos_token_(eos_token) {}

  absl::StatusOr<PromptText> Render(const Json& variables) const override {
    if (!variables.is_object()) {
      return absl::InvalidArgumentError(
          "A chat template's variables must be a JSON object.");
    }
    Budget budget;
    jinja::Dict globals = ToDict(budget, variables, Place::kTop, 0);
    const auto add_default = [&](absl::string_view name, Value value) {
      if (globals.Find(name) != nullptr) return;
      globals.Add(Text(budget, name), std::move(value));
    };
    add_default("add_generation_prompt", Value::Bool(true));
    add_default("bos_token", Text(budget, bos_token_));
    add_default("eos_token", Text(budget, eos_token_));
    // Templates are written for transformers, which always passes these.
    add_default("tools", Value::None());
    add_default("documents", Value::None());

    absl::StatusOr<PromptText> prompt = jinja::Render(program_, globals);
    if (!prompt.ok()) return Explain(prompt.status());
    return prompt;
  }

  const std::string& source() const override { return source_; }

 private:
  std::string source_;
  jinja::Block program_;
  std::string bos_token_;
  std::string eos_token_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const Metadata& metadata, const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(const absl::string_view own,
                   metadata.String("tokenizer.chat_template", ""));
  const auto spell = [&tokenizer](std::optional<int32_t> token) {
    return token ? tokenizer.Piece(*token) : absl::string_view();
  };
  return FromSource(absl::StripAsciiWhitespace(own).empty()
                        ? UsualChatFormat(metadata, tokenizer)
                        : std::string(own),
                    spell(tokenizer.bos()), spell(tokenizer.eos()));
}

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::FromSource(
    absl::string_view source, absl::string_view bos_token,
    absl::string_view eos_token) {
  absl::StatusOr<jinja::Block> program = jinja::Parse(source);
  if (!program.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the chat template cannot be read: ", program.status().message(),
        ". Use a file whose tokenizer.chat_template is valid, or absent."));
  }
  return std::make_unique<JinjaChatTemplate>(source, *std::move(program),
                                             bos_token, eos_token);
}

}  // namespace motley
