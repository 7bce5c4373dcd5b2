#include "coordinator/chat/jinja/loop.h"

#include <cstdint>

namespace motley::jinja {

Value Loop::Attribute(absl::string_view name) {
  const auto position = static_cast<int64_t>(index());
  if (name == "index0") return Value::Int(position);
  if (name == "index") return Value::Int(position + 1);
  if (name == "first") return Value::Bool(position == 0);
  if (name == "last") return Value::Bool(ItemAt(index() + 1) == nullptr);
  if (name == "depth0") return Value::Int(0);
  if (name == "depth") return Value::Int(1);
  if (name == "nextitem" || (name == "previtem" && position > 0)) {
    const Value* item = ItemAt(name == "nextitem" ? index() + 1 : index() - 1);
    return item != nullptr ? *item : Value();
  }
  if (name != "length" && name != "revindex" && name != "revindex0") return {};
  ItemAt(candidates_.list().size());
  const auto length = static_cast<int64_t>(items_.size());
  if (name == "length") return Value::Int(length);
  return Value::Int(length - position - (name == "revindex0" ? 1 : 0));
}

bool Loop::Changed(absl::string_view state) {
  if (last_state_ && last_state_->bytes() == state) return false;
  last_state_.emplace(memory_.budget(), state);
  return true;
}

const Value* Loop::ItemAt(size_t index) {
  const List& candidates = candidates_.list();
  while (items_.size() <= index && asked_ < candidates.size() &&
         memory_.Grow(sizeof(void*))) {
    const Value& candidate = candidates[asked_++];
    if (!condition_ || condition_(candidate)) items_.push_back(&candidate);
  }
  return index < items_.size() ? items_[index] : nullptr;
}

}  // namespace motley::jinja
