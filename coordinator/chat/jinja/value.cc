#include "coordinator/chat/jinja/value.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <limits>

#include "absl/strings/str_cat.h"
#include "coordinator/chat/jinja/loop.h"

namespace motley::jinja {
namespace {

// The fewest digits that read back the same, in Python's choice of notation.
std::string FloatDigits(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  char buffer[32];
  const auto format =
      fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string digits(
      buffer, std::to_chars(buffer, std::end(buffer), number, format).ptr);
  if (fixed && digits.find('.') == std::string::npos) digits += ".0";
  return digits;
}

bool EqualBytes(Budget& budget, absl::string_view a, absl::string_view b) {
  return a.size() == b.size() && budget.Spend(a.size() / 128) && a == b;
}

std::shared_ptr<void> Unowned(const void* object) {
  return {std::shared_ptr<void>(), const_cast<void*>(object)};
}

}  // namespace

Value::Value(Text text)
    : object_(std::make_shared<Text>(std::move(text))), kind_(Kind::kString) {}

Value::Value(List list) {
  Budget& budget = list.budget();
  int depth = 0;
  for (const Value& item : list) depth = std::max(depth, item.depth_);
  *this =
      Nest(budget, Kind::kList, std::make_shared<List>(std::move(list)), depth);
}

Value::Value(Dict dict) {
  Budget& budget = dict.budget();
  int depth = 0;
  for (const auto& [key, value] : dict) {
    depth = std::max({depth, key.depth_, value.depth_});
  }
  *this =
      Nest(budget, Kind::kDict, std::make_shared<Dict>(std::move(dict)), depth);
}

Value Value::Nest(Budget& budget, Kind kind, std::shared_ptr<void> object,
                  int inner_depth) {
  if (inner_depth >= kMaxDepth) {
    budget.Exceed(absl::StrCat(kMaxDepth, " levels of nested values"));
    return {};
  }
  Value value(kind, 0);
  value.object_ = std::move(object);
  value.depth_ = inner_depth + 1;
  return value;
}

Value Value::Undefined(const std::string& name) {
  Value value;
  value.object_ = Unowned(&name);
  return value;
}

Value Value::Float(double number) {
  Value value(Kind::kFloat, 0);
  value.number_ = number;
  return value;
}

Value Value::Unsigned(uint64_t integer) {
  Value value = integer <= std::numeric_limits<int64_t>::max()
                    ? Int(0)
                    : Float(static_cast<double>(integer));
  value.integer_ = static_cast<int64_t>(integer);
  return value;
}

Value Value::Namespace(Dict& attributes) {
  Value value(Kind::kNamespace, 0);
  value.object_ = Unowned(&attributes);
  return value;
}

Value Value::OfLoop(std::shared_ptr<Loop> loop) {
  const Value& items = loop->candidates();
  return Nest(items.list().budget(), Kind::kLoop, std::move(loop),
              items.depth_);
}

Value Value::OfFunction(Budget& budget, std::function<Value(Call&)> run,
                        int held_depth) {
  return Nest(
      budget, Kind::kFunction,
      std::make_shared<Function>(Function{Reservation(budget), std::move(run)}),
      held_depth);
}

double Value::number() const {
  return is(Kind::kFloat) ? number_ : static_cast<double>(integer_);
}

Value Value::AsSafe() const {
  Value value = *this;
  value.safe_ = true;
  return value;
}

bool Value::Truth() const {
  switch (kind_) {
    case Kind::kUndefined:
    case Kind::kNone:
      return false;
    case Kind::kBool:
    case Kind::kInt:
    case Kind::kFloat:
      return number() != 0;
    case Kind::kString:
      return text().size() > 0;
    case Kind::kList:
      return list().size() > 0 || list().kind() == ListKind::kGenerator;
    case Kind::kDict:
      return dict().size() > 0;
    default:
      return true;
  }
}

bool Value::IsSameObject(const Value& other) const {
  return kind_ == other.kind_ && object_ == other.object_ &&
         integer_ == other.integer_ && number_ == other.number_;
}

std::string Value::Describe() const {
  if (is(Kind::kUndefined) && object_ != nullptr) {
    return absl::StrCat("the undefined '", Object<std::string>(), "'");
  }
  if (is(Kind::kList) && !list().has_indices()) return "an iterator";
  constexpr const char* kNames[] = {
      "an undefined value", "none",   "a boolean",    "an integer",  "a float",
      "a string",           "a list", "a dictionary", "a namespace", "a loop",
      "a function"};
  return kNames[static_cast<int>(kind_)];
}

std::string Value::Digits() const {
  if (is_integer()) return absl::StrCat(integer_);
  return integer_ != 0 ? absl::StrCat(static_cast<uint64_t>(integer_))
                       : FloatDigits(number_);
}

bool List::Add(Value item) {
  if (!memory_.Grow(sizeof(Value))) return false;
  items_.push_back(std::move(item));
  return true;
}

bool List::AddAll(const List& other) {
  if (!budget().Spend(other.size() / 2) ||
      !memory_.Grow(other.size() * sizeof(Value))) {
    return false;
  }
  items_.insert(items_.end(), other.begin(), other.end());
  return true;
}

const Value* Dict::Find(const Value& key) const {
  for (const auto& [candidate, value] : entries_) {
    if (Equal(budget(), candidate, key)) return &value;
    if (!budget().ok()) break;
  }
  return nullptr;
}

const Value* Dict::Find(absl::string_view key) const {
  if (!budget().Spend(size() / 4)) return nullptr;
  for (const auto& [candidate, value] : entries_) {
    if (candidate.is(Kind::kString) &&
        EqualBytes(budget(), candidate.text().bytes(), key)) {
      return &value;
    }
  }
  return nullptr;
}

void Dict::Set(Value key, Value value) {
  if (!CheckKey(budget(), key)) return;
  if (const Value* old = Find(key)) {
    *const_cast<Value*>(old) = std::move(value);
  } else {
    Add(std::move(key), std::move(value));
  }
}

void Dict::Add(Value key, Value value) {
  if (!memory_.Grow(2 * sizeof(Value))) return;
  entries_.emplace_back(std::move(key), std::move(value));
}

List Dict::View(ListKind kind) const {
  List view(budget(), kind);
  for (const auto& [key, value] : entries_) {
    if (!budget().ok()) break;
    if (kind == ListKind::kItems) {
      List pair(budget(), ListKind::kTuple);
      pair.Add(key);
      pair.Add(value);
      view.Add(std::move(pair));
    } else {
      view.Add(kind == ListKind::kKeys ? key : value);
    }
  }
  return view;
}

bool Equal(Budget& budget, const Value& a, const Value& b) {
  if (!budget.Spend()) return false;
  if (a.is_integer() && b.is_integer()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is(Kind::kUndefined) || a.IsSameObject(b)) return true;
  switch (a.kind()) {
    case Kind::kString:
      return EqualBytes(budget, a.text().bytes(), b.text().bytes());
    case Kind::kList:
      return a.list().kind() == b.list().kind() &&
             std::ranges::equal(a.list(), b.list(),
                                [&](const Value& x, const Value& y) {
                                  return Equal(budget, x, y);
                                });
    case Kind::kDict:
      return a.dict().size() == b.dict().size() &&
             std::ranges::all_of(a.dict(), [&](const auto& entry) {
               const Value* other = b.dict().Find(entry.first);
               return other != nullptr && Equal(budget, entry.second, *other);
             });
    default:
      return false;
  }
}

Value Failure(Budget& budget, absl::string_view cause) {
  budget.Fail(cause);
  return {};
}

Value Cannot(Budget& budget, absl::string_view action, const Value& subject) {
  return Failure(budget,
                 absl::StrCat("cannot ", action, " ", subject.Describe()));
}

bool CheckKey(Budget& budget, const Value& key) {
  if (key.is(Kind::kDict) ||
      (key.is(Kind::kList) && key.list().kind() == ListKind::kList)) {
    Cannot(budget, "make a key of", key);
  }
  return budget.ok();
}

}  // namespace motley::jinja
