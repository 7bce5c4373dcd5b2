// The values that a template computes with, which behave as Python's do.

#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_VALUE_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "coordinator/chat/jinja/budget.h"
#include "coordinator/chat/jinja/text.h"

namespace motley::jinja {

class Dict;
class List;
class Loop;
struct Call;
struct Function;

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kDict,
  kNamespace,
  kLoop,
  kFunction,
};

// Cheap to copy: strings and containers are shared, and never change. Only a
// namespace changes, and values do not own it, so there are no cycles to leak.
class Value {
 public:
  // Bounds every recursion over a value, its destructor's included.
  static constexpr int kMaxDepth = 128;

  // Undefined, which is also what a function returns when it has failed.
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): each of these is a value.
  Value(Text text);
  Value(List list);
  Value(Dict dict);
  // NOLINTEND(google-explicit-constructor)

  // `name` is for error messages, and must outlive the value.
  static Value Undefined(const std::string& name);
  static Value None() { return {Kind::kNone, 0}; }
  static Value Bool(bool truth) { return {Kind::kBool, truth ? 1 : 0}; }
  static Value Int(int64_t integer) { return {Kind::kInt, integer}; }
  static Value Float(double number);
  // Beyond int64_t, it prints exactly but computes as a float.
  static Value Unsigned(uint64_t integer);
  // `attributes` must outlive every use of the value.
  static Value Namespace(Dict& attributes);
  static Value OfLoop(std::shared_ptr<Loop> loop);
  // `held_depth` is that of the value that `run` keeps a copy of, if any.
  static Value OfFunction(Budget& budget, std::function<Value(Call&)> run,
                          int held_depth = 0);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  // As in Python, a boolean is also an integer.
  bool is_integer() const { return is(Kind::kInt) || is(Kind::kBool); }
  bool is_number() const { return is_integer() || is(Kind::kFloat); }

  // Each of these is for its own kind only.
  int64_t integer() const { return integer_; }
  double number() const;
  const Text& text() const { return Object<Text>(); }
  const List& list() const { return Object<List>(); }
  const Dict& dict() const { return Object<Dict>(); }
  Dict& attributes() const { return Object<Dict>(); }
  Loop& loop() const { return Object<Loop>(); }
  const Function& function() const { return Object<Function>(); }

  // Jinja's `safe` mark. Adding a plain string to a safe one escapes it.
  bool is_safe() const { return safe_; }
  Value AsSafe() const;

  bool Truth() const;
  bool IsSameObject(const Value& other) const;
  int depth() const { return depth_; }
  // For error messages: "a string", "the undefined 'tools'".
  std::string Describe() const;
  // Of a number, as Python writes it.
  std::string Digits() const;

 private:
  Value(Kind kind, int64_t integer) : integer_(integer), kind_(kind) {}
  static Value Nest(Budget& budget, Kind kind, std::shared_ptr<void> object,
                    int inner_depth);

  template <typename T>
  T& Object() const {
    return *static_cast<T*>(object_.get());
  }

  std::shared_ptr<void> object_;
  int64_t integer_ = 0;  // Of a float: not 0 if it came from Unsigned().
  double number_ = 0;
  Kind kind_ = Kind::kUndefined;
  bool safe_ = false;
  int depth_ = 0;
};

// Python's sequences differ in how they print and in what they allow.
enum class ListKind : uint8_t {
  kList,
  kTuple,
  kKeys,
  kValues,
  kItems,
  kGenerator,
};

class List {
 public:
  explicit List(Budget& budget, ListKind kind = ListKind::kList)
      : memory_(budget), kind_(kind) {}

  Budget& budget() const { return memory_.budget(); }
  ListKind kind() const { return kind_; }
  bool has_indices() const { return kind_ <= ListKind::kTuple; }
  size_t size() const { return items_.size(); }
  const Value& operator[](size_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

  // These add nothing, and return false, once the budget has failed.
  bool Add(Value item);
  bool AddAll(const List& other);

 private:
  Reservation memory_;
  ListKind kind_;
  std::vector<Value> items_;
};

// Keeps the order of insertion. Real ones are small, so it searches in order.
class Dict {
 public:
  explicit Dict(Budget& budget) : memory_(budget) {}

  Budget& budget() const { return memory_.budget(); }
  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  // Null if absent.
  const Value* Find(const Value& key) const;
  const Value* Find(absl::string_view key) const;

  void Set(Value key, Value value);
  // Set(), for a key that is known to be new.
  void Add(Value key, Value value);

  // `kind` is kKeys, kValues or kItems.
  List View(ListKind kind) const;

 private:
  Reservation memory_;
  std::vector<std::pair<Value, Value>> entries_;
};

struct Function {
  Reservation memory;
  std::function<Value(Call&)> run;
};

// Python's ==.
bool Equal(Budget& budget, const Value& a, const Value& b);

// Fails the budget, and returns undefined.
Value Failure(Budget& budget, absl::string_view cause);
// The same, with the cause "cannot ACTION SUBJECT".
Value Cannot(Budget& budget, absl::string_view action, const Value& subject);

// Fails the budget unless `key` can be a key of a dictionary.
bool CheckKey(Budget& budget, const Value& key);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_VALUE_H_
