#include "coordinator/chat/grammar/grammar.h"

#include <algorithm>
#include <list>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/base/call_once.h"
#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/chat/grammar/edition.h"
#include "coordinator/chat/grammar/gbnf.h"

namespace motley {
namespace {

using grammar::Edition;
using grammar::kDead;
using grammar::kTooCostly;

// What a model's remembered grammars may grow to.
constexpr int64_t kCacheBytes = 256 * kMiB;
// What they and those of its requests may take before no other is compiled.
constexpr int64_t kLiveBytes = kGiB;

class WholeAnswer final : public TokenConstraint {
 public:
  explicit WholeAnswer(GrammarMatcher matcher) : matcher_(std::move(matcher)) {}

  std::shared_ptr<const TokenMask> Allowed(
      absl::Span<const int32_t> drafts) override {
    GrammarMatcher ahead = matcher_;
    for (const int32_t token : drafts) ahead.Accept(token);
    std::shared_ptr<const TokenMask> mask = ahead.Allowed();
    if (drafts.empty()) matcher_ = ahead;
    if (drafts.empty() || status_.ok()) status_ = ahead.status();
    return mask;
  }

  void Accept(int32_t token) override { matcher_.Accept(token); }

  absl::Status status() const override { return status_; }

 private:
  GrammarMatcher matcher_;
  absl::Status status_;  // Of the newest step's masks.
};

// Those that can match by their text.
std::vector<int32_t> Spellable(absl::Span<const int32_t> tokens,
                               const Tokenizer& tokenizer) {
  std::vector<int32_t> kept;
  for (const int32_t token : tokens) {
    if (token >= 0 && token < tokenizer.size() &&
        !tokenizer.Piece(token).empty() &&
        !absl::c_linear_search(tokenizer.end_tokens(), token)) {
      kept.push_back(token);
    }
  }
  return kept;
}

}  // namespace

GrammarMatcher::GrammarMatcher(std::shared_ptr<Edition> edition, int32_t state)
    : edition_(std::move(edition)), state_(state) {}

void GrammarMatcher::Renew() {
  if (state_ == kTooCostly || !edition_->IsFull()) return;
  std::tie(edition_, state_) = edition_->Successor(state_);
}

std::shared_ptr<const TokenMask> GrammarMatcher::Allowed() {
  Renew();
  if (state_ != kTooCostly) {
    if (auto mask = edition_->MaskAt(state_)) return mask;
  }
  state_ = kTooCostly;
  return std::make_shared<const TokenMask>();
}

bool GrammarMatcher::Accept(int32_t token) {
  Renew();
  if (state_ == kTooCostly) return false;
  const std::optional<grammar::State> next =
      edition_->AfterToken(state_, token);
  return next && MoveTo(*next);
}

bool GrammarMatcher::AcceptText(absl::string_view bytes) {
  // Each piece is granted as much work as a token.
  constexpr size_t kMostPieces = 16;
  const size_t piece_bytes = std::max<size_t>(64, bytes.size() / kMostPieces);
  GrammarMatcher ahead = *this;
  for (size_t at = 0; at < bytes.size(); at += piece_bytes) {
    ahead.Renew();
    if (ahead.state_ == kTooCostly) break;
    ahead.state_ =
        ahead.edition_->AfterText(ahead.state_, bytes.substr(at, piece_bytes));
    if (ahead.state_ == kDead) return false;
  }
  edition_ = std::move(ahead.edition_);
  return MoveTo(ahead.state_);
}

bool GrammarMatcher::MoveTo(int32_t state) {
  state_ = state;
  return state_ != kTooCostly;
}

absl::Status GrammarMatcher::status() const {
  if (state_ != kTooCostly) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "The grammar or schema can be read in too many ways at once. Make its "
      "alternatives differ sooner, and avoid repetitions within repetitions.");
}

struct GrammarCompiler::Cache {
  struct Entry {
    std::string gbnf;
    std::shared_ptr<Edition> edition;
  };

  static int64_t NetworkBytes(const Edition& edition) {
    return SizeInBytes(edition.grammar()->network.nodes);
  }

  // It overlooks the successors of full editions. Only running requests make
  // those, and they are few.
  absl::Status CheckRoom() {
    const absl::MutexLock lock(&mutex);
    int64_t bytes = 0;
    std::erase_if(handed_out, [&](const std::weak_ptr<Edition>& each) {
      const std::shared_ptr<Edition> edition = each.lock();
      if (edition) bytes += NetworkBytes(*edition) + edition->bytes();
      return edition == nullptr;
    });
    if (bytes < kLiveBytes) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat(
        "The grammars of the open requests take ", FormatBytes(bytes),
        ", and no more fit. Try again when some have ended."));
  }

  std::shared_ptr<Edition> Find(absl::string_view gbnf,
                                const std::vector<int32_t>& spelled_tokens) {
    const absl::MutexLock lock(&mutex);
    const auto found = std::ranges::find_if(entries, [&](const Entry& e) {
      return e.gbnf == gbnf &&
             e.edition->grammar()->spelled_tokens == spelled_tokens;
    });
    if (found == entries.end()) return nullptr;
    if (found->edition->IsFull()) {
      entries.erase(found);
      return nullptr;
    }
    entries.splice(entries.begin(), entries, found);
    return found->edition;
  }

  void Add(Entry entry) {
    const absl::MutexLock lock(&mutex);
    handed_out.push_back(entry.edition);
    entries.push_front(std::move(entry));
    int64_t bytes = 0;
    const auto overflows = [&](const Entry& e) {
      bytes += std::ssize(e.gbnf) + NetworkBytes(*e.edition);
      return (bytes += Edition::kFullBytes) > kCacheBytes;
    };
    entries.erase(std::ranges::find_if(entries, overflows), entries.end());
  }

  absl::once_flag indexing;
  std::shared_ptr<const grammar::TokenIndex> index;

  absl::Mutex mutex;
  std::list<Entry> entries ABSL_GUARDED_BY(mutex);  // The latest first.
  std::vector<std::weak_ptr<Edition>> handed_out ABSL_GUARDED_BY(mutex);
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer), cache_(std::make_unique<Cache>()) {}

GrammarCompiler::~GrammarCompiler() = default;

absl::StatusOr<GrammarMatcher> GrammarCompiler::Compile(
    absl::string_view gbnf, absl::Span<const int32_t> spelled_tokens) const {
  std::vector<int32_t> spelled = Spellable(spelled_tokens, tokenizer_);
  std::shared_ptr<Edition> edition = cache_->Find(gbnf, spelled);
  if (edition == nullptr) {
    RETURN_IF_ERROR(cache_->CheckRoom());
    ASSIGN_OR_RETURN(grammar::Network network,
                     grammar::ParseGbnf(gbnf, tokenizer_));
    absl::call_once(cache_->indexing, [&] {
      cache_->index = std::make_shared<grammar::TokenIndex>(tokenizer_);
    });
    edition = std::make_shared<Edition>(std::make_shared<grammar::Grammar>(
        grammar::Grammar{std::move(network), &tokenizer_, cache_->index,
                         std::move(spelled)}));
    cache_->Add({std::string(gbnf), edition});
  }
  GrammarMatcher matcher(edition, edition->Start());
  // The first mask is often the dearest, and here it holds up no other request.
  matcher.Allowed();
  RETURN_IF_ERROR(matcher.status());
  return matcher;
}

std::shared_ptr<TokenConstraint> ConstraintOf(GrammarMatcher matcher) {
  return std::make_shared<WholeAnswer>(std::move(matcher));
}

}  // namespace motley
