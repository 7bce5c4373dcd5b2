// The filters that go through the items of a list, a string or a dictionary.

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "coordinator/chat/jinja/access.h"
#include "coordinator/chat/jinja/builtins.h"
#include "coordinator/chat/jinja/operators.h"
#include "coordinator/chat/jinja/print.h"
#include "coordinator/chat/jinja/string_algorithms.h"

namespace motley::jinja {
namespace {

Value ItemsOf(const Call& call) { return Iterate(call.budget, call.subject); }

// Follows a path such as "function.name" or "0". None is the empty path. A
// `fallback` stands in for whatever is undefined on the way.
Value Follow(Budget& budget, Value item, const Value& path,
             const Value& fallback = Value::None()) {
  const auto step = [&](const Value& key) {
    item = GetItem(budget, item, key);
    if (item.is(Kind::kUndefined) && !fallback.is(Kind::kNone)) item = fallback;
  };
  if (path.is(Kind::kString) && budget.SpendOnReading(path.text().size())) {
    for (const absl::string_view part :
         absl::StrSplit(path.text().bytes(), '.')) {
      int64_t index = 0;
      step(absl::SimpleAtoi(part, &index) ? Value::Int(index)
                                          : Text(budget, part));
      if (!budget.ok()) break;
    }
  } else if (!path.is(Kind::kNone)) {
    step(path);
  }
  return item;
}

// What each item is compared by.
List KeysOf(const List& items, const Value& path, bool case_sensitive) {
  Budget& budget = items.budget();
  List keys(budget);
  for (const Value& item : items) {
    const Value key = Follow(budget, item, path);
    const bool folds = !case_sensitive && key.is(Kind::kString) &&
                       budget.SpendOnReading(key.text().size());
    if (!keys.Add(folds ? Recase(key.text(), Casing::kLower) : key)) break;
  }
  return keys;
}

Value SortBy(const List& items, const List& keys, bool reverse) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  Budget& budget = items.budget();
  std::ranges::stable_sort(order, [&](size_t a, size_t b) {
    if (reverse) std::swap(a, b);
    return !Equal(budget, keys[a], keys[b]) &&
           std::is_lt(Order(budget, keys[a], keys[b]));
  });
  List sorted(budget);
  for (const size_t index : order) sorted.Add(items[index]);
  return sorted;
}

Value Sort(const Call& call) {
  Value items = ItemsOf(call);
  const Value attribute = call.Get(2, "attribute");
  const Value paths =
      attribute.is(Kind::kString)
          ? Split(attribute.text(), Side::kLeft, Text(call.budget, ","), -1)
          : Value();
  // A stable sort by each of "a,b,c", from the last, sorts by them all.
  for (size_t left = paths.Truth() ? paths.list().size() : 1;
       left > 0 && call.budget.ok(); --left) {
    const Value& path = paths.Truth() ? paths.list()[left - 1] : attribute;
    items = SortBy(items.list(),
                   KeysOf(items.list(), path, call.Flag(1, "case_sensitive")),
                   call.Flag(0, "reverse"));
  }
  return items;
}

Value DictSort(const Call& call) {
  if (!call.subject.is(Kind::kDict)) {
    return Cannot(call.budget, "take the items of", call.subject);
  }
  const bool by_value =
      Equal(call.budget, call.Get(1, "by"), Text(call.budget, "value"));
  const List items = call.subject.dict().View(ListKind::kItems);
  return SortBy(items,
                KeysOf(items, Value::Int(by_value ? 1 : 0),
                       call.Flag(0, "case_sensitive")),
                call.Flag(2, "reverse"));
}

template <Operator kBetter>
Value Extreme(const Call& call) {
  const Value items = ItemsOf(call);
  const List keys = KeysOf(items.list(), call.Get(1, "attribute"),
                           call.Flag(0, "case_sensitive"));
  size_t best = 0;
  for (size_t i = 1; i < keys.size(); ++i) {
    if (Apply(call.budget, kBetter, keys[i], keys[best]).Truth()) best = i;
  }
  return keys.size() > 0 ? items.list()[best] : Value();
}

Value Unique(const Call& call) {
  const Value items = ItemsOf(call);
  const List keys = KeysOf(items.list(), call.Get(1, "attribute"),
                           call.Flag(0, "case_sensitive"));
  Dict seen(call.budget);
  List kept(call.budget, ListKind::kGenerator);
  for (size_t i = 0; i < keys.size(); ++i) {
    seen.Set(keys[i], Value());
    if (seen.size() > kept.size()) kept.Add(items.list()[i]);
  }
  return kept;
}

// A call on `subject` with all but the first `used` positional arguments.
Call PassOn(const Call& call, size_t used, const Value& subject) {
  call.budget.Spend(1 + call.positional.size() + call.named.size());
  return {call.budget,
          subject,
          {call.positional.begin() + used, call.positional.end()},
          call.named};
}

Value Map(const Call& call) {
  List mapped(call.budget, ListKind::kGenerator);
  if (!call.subject.Truth()) return mapped;
  const bool by_filter = !call.positional.empty();
  const Value how =
      by_filter ? call.String(0, "filter") : call.Required(0, "attribute");
  // Items that are strings yield more strings, so map('map', 'map', ...) would
  // recurse as deep as it has arguments.
  if (call.positional.size() > Value::kMaxDepth) {
    return Failure(call.budget, "map has too many arguments");
  }
  const Value items = ItemsOf(call);
  for (const Value& item : items.list()) {
    if (!mapped.Add(
            by_filter
                ? RunFilter(how.text().bytes(), PassOn(call, 1, item))
                : Follow(call.budget, item, how, call.Get(1, "default")))) {
      break;
    }
  }
  return mapped;
}

template <bool kKeeps, bool kByAttribute>
Value Select(const Call& call) {
  List kept(call.budget, ListKind::kGenerator);
  if (!call.subject.Truth()) return kept;
  const Value path =
      kByAttribute ? call.Required(0, "attribute") : Value::None();
  const size_t test_index = kByAttribute ? 1 : 0;
  const Value test = call.positional.size() > test_index
                         ? call.String(test_index, "test")
                         : Value();
  const Value items = ItemsOf(call);
  for (const Value& item : items.list()) {
    if (!call.budget.Spend()) break;
    const Value tested = Follow(call.budget, item, path);
    const bool passes =
        test.is(Kind::kString)
            ? RunTest(test.text().bytes(), PassOn(call, test_index + 1, tested))
            : tested.Truth();
    if (passes == kKeeps) kept.Add(item);
  }
  return kept;
}

Value Join(const Call& call) {
  const Value separator = ToString(call.budget, call.Get(0, "d", Value()));
  const List parts =
      KeysOf(ItemsOf(call).list(), call.Get(1, "attribute"), true);
  Text out(call.budget);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) out.Append(separator.text());
    AppendString(parts[i], out);
  }
  return out;
}

Value Sum(const Call& call) {
  Value sum = call.Get(1, "start", Value::Int(0));
  for (const Value& term :
       KeysOf(ItemsOf(call).list(), call.Get(0, "attribute"), true)) {
    if (call.budget.ok()) sum = Apply(call.budget, Operator::kAdd, sum, term);
  }
  return sum;
}

Value Reverse(const Call& call) {
  if (call.subject.is(Kind::kString)) {
    return GetSlice(call.budget, call.subject, Value::None(), Value::None(),
                    Value::Int(-1));
  }
  const Value items = ItemsOf(call);
  const List& list = items.list();
  // Python has to make a list of a generator to reverse it.
  List reversed(call.budget, list.kind() == ListKind::kGenerator
                                 ? ListKind::kList
                                 : ListKind::kGenerator);
  for (size_t i = list.size(); i > 0; --i) reversed.Add(list[i - 1]);
  return reversed;
}

Value Items(const Call& call) {
  List items(call.budget, ListKind::kGenerator);
  if (call.subject.is(Kind::kDict)) {
    items.AddAll(call.subject.dict().View(ListKind::kItems));
  } else if (!call.subject.is(Kind::kUndefined)) {
    Cannot(call.budget, "take the items of", call.subject);
  }
  return items;
}

template <Side kSide>
Value End(const Call& call) {
  if (call.subject.is(Kind::kString)) {
    return GetItem(call.budget, call.subject,
                   Value::Int(kSide == Side::kLeft ? 0 : -1));
  }
  const Value items = ItemsOf(call);
  const List& list = items.list();
  if (list.size() == 0) return {};
  return list[kSide == Side::kLeft ? 0 : list.size() - 1];
}

Value ToList(const Call& call) {
  List list(call.budget);
  list.AddAll(ItemsOf(call).list());
  return list;
}

Value Count(const Call& call) {
  return Value::Int(Length(call.budget, call.subject));
}

constexpr NamedBuiltin kSequenceFilters[] = {
    {"count", Count},
    {"dictsort", DictSort},
    {"first", End<Side::kLeft>},
    {"items", Items},
    {"join", Join},
    {"last", End<Side::kRight>},
    {"length", Count},
    {"list", ToList},
    {"map", Map},
    {"max", Extreme<Operator::kGreater>},
    {"min", Extreme<Operator::kLess>},
    {"reject", Select<false, false>},
    {"rejectattr", Select<false, true>},
    {"reverse", Reverse},
    {"select", Select<true, false>},
    {"selectattr", Select<true, true>},
    {"sort", Sort},
    {"sum", Sum},
    {"unique", Unique},
};

}  // namespace

Builtin FindSequenceFilter(absl::string_view name) {
  return FindIn(kSequenceFilters, name);
}

}  // namespace motley::jinja
