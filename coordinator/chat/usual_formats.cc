#include "coordinator/chat/usual_formats.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/match.h"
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

// ChatML with thoughts and calls. Only the thoughts since the user's last
// message are kept, be they apart or at the start of the content.
constexpr absl::string_view kQwen35 = R"(
{%- set question = namespace(index=0) -%}
{%- for message in messages -%}
  {%- if message.role == 'user' %}{% set question.index = loop.index %}{% endif -%}
{%- endfor -%}
{%- if tools -%}
  {{- '<|im_start|>system\n# Tools\n\n<tools>\n' -}}
  {%- for tool in tools %}{{ tool | tojson ~ '\n' }}{% endfor -%}
  {{- '</tools>\n\nTo call one of these functions, end your answer with a ' -}}
  {{- 'block like this, giving every required parameter:\n\n' -}}
  {{- '<tool_call>\n<function=NAME>\n<parameter=PARAMETER>\nVALUE\n' -}}
  {{- '</parameter>\n</function>\n</tool_call>' -}}
  {{- '\n\n' ~ text(messages[0]) | trim if messages[0].role == 'system' -}}
  {{- '<|im_end|>\n' -}}
{%- endif -%}
{%- for message in messages -%}
  {%- set said = text(message) | trim -%}
  {%- if message.role == 'tool' -%}
    {{- '<|im_start|>user' if loop.first or loop.previtem.role != 'tool' -}}
    {{- '\n<tool_response>\n' ~ said ~ '\n</tool_response>' -}}
    {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' -}}
  {%- elif message.role == 'assistant' -%}
    {%- set apart = message.reasoning_content is string -%}
    {%- set parts = [said] if apart else said.split('</think>') -%}
    {%- set answer = parts | last | trim -%}
    {{- '<|im_start|>assistant\n' -}}
    {%- if loop.index > question.index -%}
      {%- set thought = message.reasoning_content or parts[:-1] | join -%}
      {{- '<think>\n' ~ thought | replace('<think>', '') | trim -}}
      {{- '\n</think>\n\n' -}}
    {%- endif -%}
    {{- answer -}}
    {%- for call in message.tool_calls or [] -%}
      {%- set function = call.function or call -%}
      {{- '\n\n' if loop.first and answer }}{{ '\n' if not loop.first -}}
      {{- '<tool_call>\n<function=' ~ function.name ~ '>\n' -}}
      {%- set given = function.arguments -%}
      {%- for name, value in (given if given is mapping else {}) | items -%}
        {{- '<parameter=' ~ name ~ '>\n' -}}
        {{- (value if value is string else value | tojson) ~ '\n</parameter>\n' -}}
      {%- endfor -%}
      {{- '</function>\n</tool_call>' -}}
    {%- endfor -%}
    {{- '<|im_end|>\n' -}}
  {%- elif not (tools and loop.first and message.role == 'system') -%}
    {{- '<|im_start|>' ~ message.role ~ '\n' ~ said ~ '<|im_end|>\n' -}}
  {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<|im_start|>assistant\n<think>\n' -}}
  {{- '\n</think>\n\n' if enable_thinking is false -}}
{%- endif -%})";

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
  const absl::string_view architecture =
      metadata.String("general.architecture").value_or("");
  if (HasToken(tokenizer, "<|im_start|>")) {
    return absl::StartsWith(architecture, "qwen35") ? kQwen35 : kChatMl;
  }
  const bool like_llama2 =
      architecture == "llama" &&
      metadata.String("tokenizer.ggml.model").value_or("") == "llama";
  return like_llama2 ? kLlama2 : kChatMl;
}

}  // namespace

std::string UsualChatFormat(const Metadata& metadata,
                            const Tokenizer& tokenizer) {
  return absl::StrCat(kTextMacro, ChooseFormat(metadata, tokenizer));
}

std::string NamedChatFormat(absl::string_view name) {
  if (name == "chatml") return absl::StrCat(kTextMacro, kChatMl);
  if (name == "llama2") return absl::StrCat(kTextMacro, kLlama2);
  return name == "llama3" ? absl::StrCat(kTextMacro, kLlama3) : "";
}

}  // namespace motley
