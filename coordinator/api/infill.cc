#include "coordinator/api/infill.h"

#include <algorithm>
#include <utility>

namespace motley {
namespace {

using Tokens = std::vector<int32_t>;

void Append(const Tokens& more, Tokens& tokens) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

int64_t Surplus(const Tokens& tokens, int64_t room) {
  return std::clamp<int64_t>(std::ssize(tokens) - room, 0, std::ssize(tokens));
}

void KeepEnd(int64_t room, Tokens& tokens) {
  tokens.erase(tokens.begin(), tokens.begin() + Surplus(tokens, room));
}

// The repository format of Qwen2.5-Coder, with llama-server's stand-ins for the
// names that a request does not give.
Tokens LayOutProject(const std::vector<Infill::File>& files,
                     const InfillTokens& markup, const Tokenizer& tokenizer) {
  Tokens tokens;
  const auto add = [&](std::string text) {
    Append(tokenizer.Encode(PromptText::Literal(std::move(text))), tokens);
  };
  const auto add_heading = [&](int32_t token, const std::string& name) {
    tokens.push_back(token);
    add(name + "\n");
  };
  if (markup.project) add_heading(*markup.project, "myproject");
  for (const auto& [name, text] : files) {
    if (markup.file) {
      add_heading(*markup.file, name.empty() ? "tmp" : name);
    } else {
      add("\n\n--- snippet ---\n\n");
    }
    add(text);
  }
  if (markup.file) add_heading(*markup.file, "filename");
  return tokens;
}

}  // namespace

size_t Infill::bytes() const {
  size_t sum = prefix.size() + line.size() + suffix.size();
  if (!files) return sum;
  for (const File& file : *files) sum += file.text.size();
  return sum;
}

absl::StatusOr<Tokens> LayOutInfill(const Infill& infill,
                                    const Tokenizer& tokenizer,
                                    std::optional<InfillWindow> window) {
  const std::optional<InfillTokens> markup = tokenizer.infill_tokens();
  if (!markup) {
    return absl::FailedPreconditionError(
        "This model cannot fill in the middle: it has no prefix, suffix and "
        "middle tokens. Serve one that was trained to, such as Qwen2.5-Coder.");
  }
  Tokens prefix = tokenizer.Encode(PromptText::Literal(infill.prefix));
  Tokens suffix = tokenizer.Encode(PromptText::Literal(infill.suffix));
  const Tokens line = tokenizer.Encode(PromptText::Literal(infill.line));
  if (window) {
    const int64_t quarter =
        std::min(window->near_tokens, window->prompt_tokens) / 4;
    KeepEnd(3 * quarter, prefix);
    // The line and two tokens of markup come out of the suffix's quarter.
    suffix.resize(suffix.size() -
                  Surplus(suffix, quarter - std::ssize(line) - 2));
  }
  Tokens gap;
  const std::optional<int32_t> bos = tokenizer.bos();
  if (tokenizer.wants_bos() && bos) gap.push_back(*bos);
  gap.push_back(markup->prefix);
  Append(line, prefix);
  if (window) {
    KeepEnd(window->prompt_tokens - std::ssize(gap) - std::ssize(suffix) - 2,
            prefix);
  }
  Append(prefix, gap);
  gap.push_back(markup->suffix);
  Append(suffix, gap);
  gap.push_back(markup->middle);
  if (!infill.files) return gap;

  Tokens prompt = LayOutProject(*infill.files, *markup, tokenizer);
  if (window) {
    const int64_t room =
        std::min(window->file_tokens, window->prompt_tokens - std::ssize(gap));
    KeepEnd(room, prompt);
  }
  Append(gap, prompt);
  return prompt;
}

}  // namespace motley
