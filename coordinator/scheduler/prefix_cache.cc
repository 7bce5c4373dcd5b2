#include "coordinator/scheduler/prefix_cache.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "glog/logging.h"

namespace motley {
namespace {

// Low pages go first, so a light load touches little memory.
std::vector<int32_t> BlankPages(int count) {
  std::vector<int32_t> pages(count);
  std::iota(pages.rbegin(), pages.rend(), 0);
  return pages;
}

int32_t Pop(std::vector<int32_t>& pages) {
  const int32_t page = pages.back();
  pages.pop_back();
  return page;
}

}  // namespace

PrefixCache::PrefixCache(const SchedulerLimits& limits)
    : limits_(limits),
      shelf_(limits.checkpoints),
      blank_pages_(BlankPages(limits.pages)),
      blank_host_pages_(BlankPages(limits.host_pages)) {}

int64_t PrefixCache::host_bytes() const {
  return (limits_.host_pages - std::ssize(blank_host_pages_)) *
             limits_.page_bytes +
         shelf_.used() * limits_.state_bytes;
}

PrefixCache::Match PrefixCache::Find(absl::Span<const int32_t> tokens) const {
  Match usable;
  Match known;
  for (; tokens.size() >= kPageTokens; tokens.remove_prefix(kPageTokens)) {
    const auto found = nodes_.find(KeyOf(known.last, tokens));
    if (found == nodes_.end()) break;
    known.last = found->second.get();
    known.tokens += kPageTokens;
    known.held_pages += known.last->holders > 0 ? 1 : 0;
    if (!shelf_.has_places() || shelf_.Has(known.last->id)) usable = known;
  }
  usable.known_tokens = known.tokens;
  return usable;
}

PrefixCache::Lease PrefixCache::Hold(const Match& match, int pages) {
  std::vector<Node*> path;
  for (Node* node = match.last; node != nullptr; node = node->parent) {
    Acquire(*path.emplace_back(node));
  }
  std::ranges::reverse(path);

  // All copies out of the pool come first, so a worker waits for them once.
  Lease lease = {.published_pages = static_cast<int>(path.size()),
                 .last = match.last};
  std::vector<PageCopy> returning;
  std::vector<PrefixId> prefixes;
  for (Node* node : path) {
    if (node->page == kNowhere) {
      node->page = TakePage();
      returning.push_back({PageCopy::To::kPool, node->page, node->host_page});
    }
    BackUp(*node);
    lease.pages.push_back(node->page);
    prefixes.push_back(node->id);
  }
  while (std::ssize(lease.pages) < pages) Grow(lease);
  copies_.insert(copies_.end(), returning.begin(), returning.end());
  lease.checkpoint = shelf_.Borrow(prefixes);
  return lease;
}

void PrefixCache::Grow(Lease& lease) { lease.pages.push_back(TakePage()); }

void PrefixCache::Release(Lease& lease) {
  shelf_.GiveBack(lease.checkpoint);
  while (std::ssize(lease.pages) > lease.published_pages) {
    blank_pages_.push_back(Pop(lease.pages));
  }
  for (Node* node = lease.last; node != nullptr; node = node->parent) {
    CHECK_GT(node->holders, 0);
    if (--node->holders > 0) continue;
    if (node->host_page != kNowhere) --backups_;
    node->last_use = ++ticks_;
    Enqueue(*node);
  }
  lease = {};
}

void PrefixCache::Announce(Lease& lease, StepSequence& part) {
  part.first_page = std::exchange(lease.announced_pages,
                                  static_cast<int>(lease.pages.size()));
  part.pages.assign(lease.pages.begin() + part.first_page, lease.pages.end());
  part.restore_checkpoint = std::exchange(lease.checkpoint, kNoCheckpoint);
  shelf_.GiveBack(part.restore_checkpoint);
}

std::vector<PageCopy> PrefixCache::Seal() {
  ++step_;
  return std::exchange(copies_, {});
}

void PrefixCache::Publish(Lease& lease, absl::Span<const int32_t> tokens) {
  for (int& index = lease.published_pages;
       index < std::ssize(tokens) / kPageTokens; ++index) {
    const Key key =
        KeyOf(lease.last, tokens.subspan(size_t{kPageTokens} * index));
    std::unique_ptr<Node>& entry = nodes_[key];
    if (entry == nullptr) {
      entry = std::make_unique<Node>(Node{key, lease.last, NewId()});
    }
    Node& node = *entry;
    Acquire(node);
    if (node.page == kNowhere) {
      node.page = lease.pages[index];
    } else {
      blank_pages_.push_back(std::exchange(lease.pages[index], node.page));
      lease.announced_pages = std::min(lease.announced_pages, index);
    }
    BackUp(node);
    lease.last = &node;
  }
}

int32_t PrefixCache::ClaimCheckpoint(const Lease& lease, Occasion occasion) {
  // An answer keeps two, since the next turn may lack its last few tokens.
  if (occasion == Occasion::kAnswer) {
    const Node* third = lease.last;
    for (int back = 0; third != nullptr && back < 2 * kRedoneTokens;
         back += kPageTokens) {
      third = third->parent;
    }
    if (third != nullptr) shelf_.Drop(third->id, Occasion::kAnswer);
  }
  return shelf_.Claim(lease.last->id, occasion, step_);
}

void PrefixCache::Salvage(int unsure_steps) {
  const int64_t first_unsure = step_ - unsure_steps;
  std::vector<Node*> nodes;
  nodes.reserve(nodes_.size());
  for (const auto& [key, node] : nodes_) nodes.push_back(node.get());
  std::ranges::sort(nodes, std::greater(), &Node::last_use);  // Parents first.
  for (Node* node : nodes) {
    Dequeue(*node);
    node->page = kNowhere;
    if (node->copied_in >= first_unsure ||
        (node->parent != nullptr && node->parent->host_page == kNowhere)) {
      FreeHostPage(*node);
    }
  }
  for (Node* node : nodes) {
    if (node->host_page == kNowhere) {
      Forget(*node);
    } else {
      Enqueue(*node);
    }
  }
  shelf_.DropSavedSince(first_unsure);
  blank_pages_ = BlankPages(limits_.pages);
  copies_.clear();
}

PrefixCache::Key PrefixCache::KeyOf(const Node* parent,
                                    absl::Span<const int32_t> tokens) const {
  Key key = {parent == nullptr ? root_ : parent->id, {}};
  std::copy_n(tokens.begin(), kPageTokens, key.second.begin());
  return key;
}

void PrefixCache::Acquire(Node& node) {
  if (node.holders++ > 0) return;
  Dequeue(node);
  if (node.host_page != kNowhere) ++backups_;
}

void PrefixCache::Enqueue(Node& node) {
  const bool in_pool = node.page != kNowhere;
  if (in_pool) idle_[node.last_use] = &node;
  if (node.host_page != kNowhere) {
    (in_pool ? doubled_ : spilled_)[node.last_use] = &node;
  }
}

void PrefixCache::Dequeue(const Node& node) {
  for (Queue* queue : {&idle_, &doubled_, &spilled_}) {
    queue->erase(node.last_use);
  }
}

int32_t PrefixCache::TakePage() {
  CHECK_GT(available(), 0);
  if (!blank_pages_.empty()) return Pop(blank_pages_);
  Node& node = *idle_.begin()->second;
  Dequeue(node);
  const bool stays = node.host_page != kNowhere || CopyToHost(node);
  const int32_t page = std::exchange(node.page, kNowhere);
  if (stays) {
    Enqueue(node);
  } else {
    Forget(node);
  }
  return page;
}

// Room comes first from what is in the pool too, since that loses nothing.
bool PrefixCache::CopyToHost(Node& node) {
  if (blank_host_pages_.empty()) {
    if (!doubled_.empty()) {
      FreeHostPage(*doubled_.extract(doubled_.begin()).mapped());
    } else if (!spilled_.empty()) {
      Forget(*spilled_.extract(spilled_.begin()).mapped());
    } else {
      return false;
    }
  }
  node.host_page = Pop(blank_host_pages_);
  node.copied_in = step_;
  copies_.push_back({PageCopy::To::kHost, node.page, node.host_page});
  return true;
}

// Of a held node. It is of no use without its parent's.
void PrefixCache::BackUp(Node& node) {
  if (node.host_page == kNowhere && backups_ < limits_.host_pages / 2 &&
      (node.parent == nullptr || node.parent->host_page != kNowhere) &&
      CopyToHost(node)) {
    ++backups_;
  }
}

void PrefixCache::FreeHostPage(Node& node) {
  if (node.host_page == kNowhere) return;
  blank_host_pages_.push_back(std::exchange(node.host_page, kNowhere));
}

// It is in no queue, and not in the pool.
void PrefixCache::Forget(Node& node) {
  FreeHostPage(node);
  shelf_.Drop(node.id);
  nodes_.erase(nodes_.find(node.key));
}

}  // namespace motley
