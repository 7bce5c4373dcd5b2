#include "base/progress.h"

#include <vector>

#include "absl/synchronization/mutex.h"

namespace motley {
namespace {

struct ProgressPages {
  absl::Mutex mutex;
  std::vector<ProgressPage*> all ABSL_GUARDED_BY(mutex);
};

ProgressPages& ThePages() {
  static auto& pages = *new ProgressPages;
  return pages;
}

}  // namespace

ProgressPage::ProgressPage() {
  ProgressPages& pages = ThePages();
  const absl::MutexLock lock(&pages.mutex);
  pages.all.push_back(this);
}

ProgressPage::~ProgressPage() {
  ProgressPages& pages = ThePages();
  const absl::MutexLock lock(&pages.mutex);
  std::erase(pages.all, this);
}

bool ProgressPage::TakeAll() {
  bool any = false;
  ProgressPages& pages = ThePages();
  const absl::MutexLock lock(&pages.mutex);
  for (ProgressPage* page : pages.all) any |= page->word_.exchange(0) != 0;
  return any;
}

}  // namespace motley
