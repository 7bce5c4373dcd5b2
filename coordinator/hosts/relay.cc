#include "coordinator/hosts/relay.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "transport/shared_ring.h"

namespace motley {
namespace {

absl::Status Broken() { return absl::UnavailableError("the connection broke"); }

Bytes DataOf(const internal::Frame& frame) {
  return {reinterpret_cast<const std::byte*>(frame.data().data()),
          frame.data().size()};
}

void SetData(Bytes data, internal::Frame& frame) {
  frame.mutable_data()->assign(reinterpret_cast<const char*>(data.data()),
                               data.size());
}

bool HasCard(const internal::Plan& plan, const Wire& board) {
  return std::ranges::any_of(board.members, [&](int member) {
    return plan.workers(plan.stages(board.stage).members(member).worker())
        .has_cuda();
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Relay>> Relay::Start(
    const internal::Plan& plan, int machine, const Links& links,
    Connector connect, const OnFailure& on_failure) {
  std::unique_ptr<Relay> relay(new Relay);
  auto& boards = relay->boards_;
  const std::vector<Wire> wires = WiresOf(plan);
  for (const Wire& wire : wires) {
    if (wire.kind == Wire::Kind::kBoard && wire.from == machine &&
        !boards.contains(wire.stage)) {
      ASSIGN_OR_RETURN(
          boards[wire.stage],
          BoardMirror::Open(links.group(wire.stage), HasCard(plan, wire)));
    }
  }

  for (int index = 0; index < std::ssize(wires); ++index) {
    const Wire& wire = wires[index];
    const bool sends = wire.from == machine;
    if (!sends && wire.to != machine) continue;
    auto end = std::make_unique<End>(wire);
    ASSIGN_OR_RETURN(end->line, connect(index, sends ? wire.to : wire.from));
    if (boards.contains(wire.stage)) end->board = boards[wire.stage].get();
    auto run = sends ? SendBoard : ReceiveBoard;
    if (wire.kind == Wire::Kind::kRing) {
      run = sends ? SendRing : ReceiveRing;
      for (const int member : wire.members) {
        ASSIGN_OR_RETURN(end->rings.emplace_back(),
                         OpenSharedRing(links.input(wire.stage, member)));
      }
    }
    end->thread = std::jthread([run, &own = *end, on_failure,
                                from = NameOfMachine(plan, wire.from),
                                to = NameOfMachine(plan, wire.to)] {
      on_failure(absl::UnavailableError(
          absl::StrFormat("Data no longer pass from %s to %s: %s.", from, to,
                          run(own).message())));
    });
    relay->ends_.push_back(std::move(end));
  }
  return relay;
}

Relay::~Relay() {
  for (const auto& [stage, board] : boards_) board->Cancel();
  for (const std::unique_ptr<End>& end : ends_) {
    end->line->Break();
    for (const std::unique_ptr<Channel>& ring : end->rings) ring->Cancel();
  }
}

absl::Status Relay::SendRing(const End& end) {
  internal::Frame frame;
  do {
    Bytes message;  // All get the same one.
    for (const std::unique_ptr<Channel>& ring : end.rings) {
      ASSIGN_OR_RETURN(message, ring->Receive(absl::InfiniteFuture()));
    }
    SetData(message, frame);
    if (end.board != nullptr) end.board->Alert();
  } while (end.line->Write(frame));
  return Broken();
}

absl::Status Relay::ReceiveRing(const End& end) {
  for (internal::Frame frame; end.line->Read(frame);) {
    for (const std::unique_ptr<Channel>& ring : end.rings) {
      RETURN_IF_ERROR(ring->Send({DataOf(frame)}, absl::InfiniteFuture()));
    }
    if (end.board != nullptr) end.board->Alert();
  }
  return Broken();
}

absl::Status Relay::SendBoard(const End& end) {
  internal::Frame frame;
  for (uint32_t round = 1;; ++round) {
    for (const int member : end.wire.members) {
      ASSIGN_OR_RETURN(const BoardMirror::Posting posting,
                       end.board->Await(member, round));
      frame.mutable_cols()->set_begin(posting.cols.begin);
      frame.mutable_cols()->set_end(posting.cols.end);
      SetData(posting.floats, frame);
      if (!end.line->Write(frame)) return Broken();
    }
  }
}

absl::Status Relay::ReceiveBoard(const End& end) {
  internal::Frame frame;
  for (uint32_t round = 1;; ++round) {
    for (const int member : end.wire.members) {
      if (!end.line->Read(frame)) return Broken();
      RETURN_IF_ERROR(end.board->Post(
          member, round,
          {{frame.cols().begin(), frame.cols().end()}, DataOf(frame)}));
    }
  }
}

}  // namespace motley
