#include "coordinator/scheduler/page_pool.h"

#include <algorithm>

#include "glog/logging.h"

namespace motley {

PagePool::PagePool(int pages, int checkpoints)
    : pages_(pages), checkpoints_(checkpoints) {
  // Low pages go first, so a light load touches little of a worker's memory.
  for (int page = pages - 1; page >= 0; --page) blank_.push_back(page);
}

PagePool::Match PagePool::Find(absl::Span<const int32_t> tokens) const {
  Match match;
  size_t usable_pages = 0;
  PrefixId prefix = PrefixId::kEmpty;
  for (; tokens.size() >= kPageTokens; tokens.remove_prefix(kPageTokens)) {
    const auto found = index_.find(KeyOf(prefix, tokens));
    if (found == index_.end()) break;
    match.pages.push_back(found->second);
    prefix = pages_[found->second].prefix;
    const int32_t checkpoint = CheckpointOf(prefix);
    if (checkpoints_.empty() || checkpoint != kNoCheckpoint) {
      usable_pages = match.pages.size();
      match.prefix = prefix;
      match.checkpoint = checkpoint;
    }
  }
  match.known_tokens = static_cast<int>(match.pages.size()) * kPageTokens;
  match.pages.resize(usable_pages);
  return match;
}

int PagePool::CountIdle(const Match& match) const {
  return static_cast<int>(std::ranges::count_if(
      match.pages, [&](int32_t page) { return pages_[page].holders == 0; }));
}

void PagePool::Hold(const Match& match) {
  for (const int32_t page : match.pages) {
    if (pages_[page].holders++ == 0) idle_.erase(pages_[page].place_in_idle);
  }
  if (match.checkpoint != kNoCheckpoint) {
    checkpoints_[match.checkpoint].last_use = ++ticks_;
  }
}

int32_t PagePool::Take() {
  CHECK_GT(available(), 0);
  if (blank_.empty()) Forget(idle_.front());
  const int32_t page = blank_.back();
  blank_.pop_back();
  pages_[page].holders = 1;
  return page;
}

void PagePool::Release(absl::Span<const int32_t> pages) {
  // The end of a sequence goes stale first, as it is no use without the start.
  for (size_t i = pages.size(); i-- > 0;) {
    const int32_t id = pages[i];
    Page& page = pages_[id];
    CHECK_GT(page.holders, 0);
    if (--page.holders > 0) continue;
    if (page.key) {
      page.place_in_idle = idle_.insert(idle_.end(), id);
    } else {
      blank_.push_back(id);
    }
  }
}

PrefixId PagePool::Publish(PrefixId prefix, absl::Span<const int32_t> tokens,
                           int32_t page) {
  const Key key = KeyOf(prefix, tokens);
  auto longer = static_cast<PrefixId>(++ticks_);
  // If the same tokens were computed before, the new page takes the old one's
  // place and name. It is held, so it will outlast the pages that follow it.
  if (const auto twin = index_.find(key); twin != index_.end()) {
    longer = pages_[twin->second].prefix;
    Forget(twin->second);
  }
  index_[key] = page;
  pages_[page].key = key;
  pages_[page].prefix = longer;
  return longer;
}

int32_t PagePool::ClaimCheckpoint(PrefixId prefix) {
  int32_t checkpoint = CheckpointOf(prefix);
  if (checkpoint == kNoCheckpoint) {
    checkpoint = static_cast<int32_t>(
        std::ranges::min_element(checkpoints_, {}, &Checkpoint::last_use) -
        checkpoints_.begin());
  }
  checkpoints_[checkpoint] = {prefix, ++ticks_};
  return checkpoint;
}

PagePool::Key PagePool::KeyOf(PrefixId prefix,
                              absl::Span<const int32_t> tokens) {
  Key key = {prefix, {}};
  std::copy_n(tokens.begin(), kPageTokens, key.second.begin());
  return key;
}

int32_t PagePool::CheckpointOf(PrefixId prefix) const {
  const auto found =
      std::ranges::find(checkpoints_, prefix, &Checkpoint::prefix);
  return found == checkpoints_.end()
             ? kNoCheckpoint
             : static_cast<int32_t>(found - checkpoints_.begin());
}

void PagePool::Forget(int32_t page) {
  Page& entry = pages_[page];
  if (entry.key) index_.erase(*entry.key);
  entry.key.reset();
  if (entry.holders == 0) {
    idle_.erase(entry.place_in_idle);
    blank_.push_back(page);
  }
}

}  // namespace motley
