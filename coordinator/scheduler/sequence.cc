#include "coordinator/scheduler/sequence.h"

#include <algorithm>
#include <utility>

namespace motley {

Sequence Sequence::For(RequestId id, TokenRequest request,
                       std::shared_ptr<TokenSink> sink) {
  Sequence s = {.id = id,
                .sink = std::move(sink),
                .sampler = std::move(request.sampler),
                .constraint = std::move(request.constraint),
                .max_tokens = request.max_tokens,
                .use_cache = request.cache_prompt,
                .prompt_tokens = static_cast<int>(request.prompt.size()),
                .tokens = std::move(request.prompt),
                .images = std::move(request.images),
                .message_starts = std::move(request.message_starts)};
  for (const auto& [first_token, image] : s.images) {
    std::fill_n(&s.tokens[first_token], image->tokens(), -1 - image->id);
  }
  if (request.readout) {
    s.readout = request.readout->kind;
    s.next_vector = request.readout->first_token;
  }
  return s;
}

void Sequence::ReportProgress(int done) {
  done = std::min(done, prompt_tokens);
  if (done <= reported_tokens) return;
  reported_tokens = done;
  sink->OnProgress(done, cached_tokens);
}

// An image's cells lie in a plane at one time, and text goes on beyond its
// longer side.
Position Sequence::PositionOf(int index) const {
  int saved = 0;  // Tokens less positions, in the images so far.
  for (const auto& [first_token, image] : images) {
    const int cell = index - first_token;
    if (cell < 0) break;
    if (cell < image->tokens()) {
      const int time = first_token - saved;
      return {{time, time + cell / image->cols, time + cell % image->cols}};
    }
    saved += image->tokens() - std::max(image->rows, image->cols);
  }
  return {{index - saved, index - saved, index - saved}};
}

void Sequence::AppendRows(Range indices, std::vector<StepRow>& rows,
                          std::vector<float>& embeddings) const {
  for (int i = indices.begin; i < indices.end; ++i) {
    rows.push_back({tokens[i] < 0 ? kEmbeddedRow : tokens[i], PositionOf(i)});
  }
  for (const auto& [first_token, image] : images) {
    const int64_t width = std::ssize(image->embeddings) / image->tokens();
    const auto at = [&](int index) {
      return image->embeddings.begin() +
             width * std::clamp(index - first_token, 0, image->tokens());
    };
    embeddings.insert(embeddings.end(), at(indices.begin), at(indices.end));
  }
}

std::vector<int32_t> Sequence::RecentTokens() const {
  if (sampler.repeat_penalty == 1 && sampler.frequency_penalty == 0 &&
      sampler.presence_penalty == 0) {
    return {};
  }
  // Images take no room in the window, so it moves on by one with each draft.
  std::vector<int32_t> recent;
  for (int i = size();
       i-- > 0 && std::ssize(recent) < sampler.penalty_window;) {
    if (tokens[i] >= 0) recent.push_back(tokens[i]);
  }
  std::ranges::reverse(recent);
  return recent;
}

}  // namespace motley
