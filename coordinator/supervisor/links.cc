#include "coordinator/supervisor/links.h"

#include <algorithm>

#include "base/mapped_memory.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/supervisor/child_process.h"
#include "transport/shared_group.h"
#include "transport/shared_ring.h"
#include "transport/step.h"
#include "transport/turn.h"

namespace motley {
namespace {

bool Borrows(const internal::StageMember& member) {
  return member.dock_bytes() > 0;
}

// They start out empty. The workers know their size.
absl::StatusOr<std::vector<FileDescriptor>> CreateStores(
    const internal::Plan& plan, const internal::Stage& stage) {
  std::vector<FileDescriptor> stores(stage.members_size());
  if (std::ranges::none_of(stage.members(), Borrows)) return stores;
  for (int m = 0; m < stage.members_size(); ++m) {
    if (plan.workers(stage.members(m).worker()).part() ==
        internal::WorkerPlan::EXPERTS) {
      ASSIGN_OR_RETURN(stores[m], CreateSharedMemory("motley-experts", 0));
    }
  }
  return stores;
}

}  // namespace

absl::StatusOr<Links> Links::Create(const internal::Plan& plan) {
  const internal::Capacity& capacity = plan.capacity();
  // A step has a mask for each sequence, and fewer than kDecodeRows for drafts.
  const int64_t step_bytes =
      (capacity.slots() + kDecodeRows) * MaxPackedMaskBytes(plan.vocabulary()) +
      MaxStepBytes(capacity.slots(), capacity.step_rows(),
                   DivideRoundingUp(capacity.sequence_tokens(), kPageTokens),
                   plan.width());
  Links links;
  for (const internal::Stage& stage : plan.stages()) {
    // The coordinator's rings hold all steps in flight, so it never waits and
    // the circle cannot jam. Between stages, one step waiting is enough.
    const int messages = links.inputs_.empty() ? plan.max_steps_in_flight() : 1;
    std::vector<FileDescriptor>& rings = links.inputs_.emplace_back();
    for (int m = 0; m < stage.members_size(); ++m) {
      ASSIGN_OR_RETURN(rings.emplace_back(),
                       CreateSharedRing(messages, step_bytes));
    }
    ASSIGN_OR_RETURN(links.stores_.emplace_back(), CreateStores(plan, stage));
    FileDescriptor& group = links.groups_.emplace_back();
    if (stage.members_size() > 1) {
      ASSIGN_OR_RETURN(
          group, CreateSharedGroup(stage.members_size(), stage.board_floats()));
    }
  }
  const int64_t result_bytes = MaxStepResultBytes(
      capacity.slots() + kMaxDrafts,
      int64_t{capacity.step_rows()} * plan.width() +
          int64_t{capacity.logit_rows()} * plan.vocabulary());
  ASSIGN_OR_RETURN(links.inputs_.emplace_back().emplace_back(),
                   CreateSharedRing(plan.max_steps_in_flight(), result_bytes));
  ASSIGN_OR_RETURN(links.turn_, Turn::Create());
  return links;
}

void Links::HandTo(internal::LoadRequest& request, int checkpoints_fd,
                   std::vector<int>& descriptors) const {
  const auto hand = [&](int fd) {
    descriptors.push_back(fd);
    return ChildProcess::kFirstDescriptor +
           static_cast<int>(descriptors.size()) - 1;
  };
  request.set_checkpoints_fd(hand(checkpoints_fd));
  request.set_turn_fd(hand(turn_.get()));
  for (int s = 0; s < request.plan().stages_size(); ++s) {
    const internal::Stage& stage = request.plan().stages(s);
    for (int m = 0; m < stage.members_size(); ++m) {
      if (stage.members(m).worker() != request.worker()) continue;
      internal::Seat& seat = *request.add_seats();
      seat.set_stage(s);
      seat.set_member(m);
      seat.set_input_fd(hand(inputs_[s][m].get()));
      if (groups_[s].valid()) seat.set_group_fd(hand(groups_[s].get()));
      for (int host = 0; host < stage.members_size(); ++host) {
        const FileDescriptor& memory = stores_[s][host];
        if (memory.valid() && (host == m || Borrows(stage.members(m)))) {
          internal::Store& store = *seat.add_stores();
          store.set_member(host);
          store.set_fd(hand(memory.get()));
        }
      }
      if (m > 0) continue;
      for (const FileDescriptor& next : inputs_[s + 1]) {
        seat.add_output_fds(hand(next.get()));
      }
    }
  }
}

void Links::Abort() const {
  for (const FileDescriptor& group : groups_) {
    if (group.valid()) AbortSharedGroup(group.get());
  }
}

}  // namespace motley
