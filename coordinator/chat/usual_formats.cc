#include "coordinator/chat/usual_formats.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace motley {
namespace {

// A message's content may be a string, a list of parts, or null.
constexpr absl::string_view kTextMacro = R"(
{%- macro text(message) -%}
  {%- if message.content is string -%}
    {{ message.content }}
  {%- else -%}
    {{ message.content | map(attribute='text') | select | join('\n') }}
  {%- endif -%}
{%- endmacro -%})";

constexpr absl::string_view kChatMl = R"(
{%- for message in messages -%}
  {{ '<|im_start|>' ~ message.role ~ '\n' ~ text(message) ~ '<|im_end|>\n' }}
{%- endfor -%}
{{ '<|im_start|>assistant\n' if add_generation_prompt }})";

constexpr absl::string_view kLlama3 = R"(
{%- macro header(role) -%}
  {{ '<|start_header_id|>' ~ role ~ '<|end_header_id|>\n\n' }}
{%- endmacro -%}
{{ bos_token }}
{%- for message in messages -%}
  {{ header(message.role) ~ text(message) | trim ~ '<|eot_id|>' }}
{%- endfor -%}
{{ header('assistant') if add_generation_prompt }})";

// All that comes between two answers shares one [INST].
constexpr absl::string_view kLlama2 = R"(
{%- for message in messages -%}
  {%- if message.role == 'assistant' -%}
    {{ ' ' ~ text(message) | trim ~ ' ' ~ eos_token }}
  {%- else -%}
    {%- set opens = loop.first or loop.previtem.role == 'assistant' -%}
    {%- set closes = loop.last or loop.nextitem.role == 'assistant' -%}
    {{ bos_token ~ '[INST] ' if opens }}
    {%- if message.role in ('system', 'developer') -%}
      {{ '<<SYS>>\n' ~ text(message) | trim ~ '\n<</SYS>>' }}
    {%- else -%}
      {{ text(message) | trim }}
    {%- endif -%}
    {{ ' [/INST]' if closes else '\n\n' }}
  {%- endif -%}
{%- endfor -%})";

bool HasToken(const Tokenizer& tokenizer, const std::string& spelling) {
  return std::ranges::any_of(
      tokenizer.Encode(PromptText::Markup(spelling)),
      [&](int32_t token) { return tokenizer.Piece(token) == spelling; });
}

absl::string_view ChooseFormat(const Metadata& metadata,
                               const Tokenizer& tokenizer) {
  if (HasToken(tokenizer, "<|start_header_id|>")) return kLlama3;
  if (HasToken(tokenizer, "<|im_start|>")) return kChatMl;
  const bool like_llama2 =
      metadata.String("general.architecture").value_or("") == "llama" &&
      metadata.String("tokenizer.ggml.model").value_or("") == "llama";
  return like_llama2 ? kLlama2 : kChatMl;
}

}  // namespace

std::string UsualChatFormat(const Metadata& metadata,
                            const Tokenizer& tokenizer) {
  return absl::StrCat(kTextMacro, ChooseFormat(metadata, tokenizer));
}

}  // namespace motley
