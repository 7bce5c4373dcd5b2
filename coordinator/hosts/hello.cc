#include "coordinator/hosts/hello.h"

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "coordinator/planner/planner.h"

namespace motley {

internal::Hello ToHello(const Offer& offer) {
  internal::Hello hello;
  hello.set_name(offer.host);
  hello.set_cores(offer.machine.cores);
  hello.set_memory_bytes(offer.machine.memory_bytes);
  hello.set_swap_bytes(offer.machine.swap_bytes);
  for (const Machine::Node& node : offer.machine.nodes) {
    internal::Hello::Node& out = *hello.add_nodes();
    out.mutable_cpus()->Add(node.cpus.begin(), node.cpus.end());
    out.set_cores(node.cores);
  }
  *hello.mutable_cards() = offer.cards;
  for (const std::string& device : offer.devices) hello.add_devices(device);
  hello.set_threads(offer.threads.value_or(0));
  return hello;
}

absl::StatusOr<Offer> FromHello(const internal::Hello& hello) {
  constexpr size_t kMaxNameBytes = 64;
  const std::string& name = hello.name();
  if (name.empty() || name.size() > kMaxNameBytes ||
      !std::ranges::all_of(name, IsNameCharacter)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "A host cannot be named \"%s\". Pass --name up to %d letters, digits, "
        "dots, dashes and underscores.",
        absl::CHexEscape(name.substr(0, 2 * kMaxNameBytes)), kMaxNameBytes));
  }
  Offer offer = {.host = name,
                 .machine = {std::max(hello.cores(), 1), hello.memory_bytes(),
                             hello.swap_bytes()},
                 .cards = hello.cards(),
                 .devices = {hello.devices().begin(), hello.devices().end()}};
  for (const internal::Hello::Node& node : hello.nodes()) {
    offer.machine.nodes.push_back(
        {{node.cpus().begin(), node.cpus().end()}, node.cores()});
  }
  if (hello.threads() != 0) offer.threads = hello.threads();
  RETURN_IF_ERROR(CheckOptions({.threads = offer.threads}));
  return offer;
}

bool IsNameCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
}

}  // namespace motley
