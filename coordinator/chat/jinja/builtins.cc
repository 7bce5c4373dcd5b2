#include "coordinator/chat/jinja/builtins.h"

#include <ctime>
#include <string>

#include "absl/strings/str_cat.h"
#include "coordinator/chat/jinja/access.h"
#include "coordinator/chat/jinja/print.h"
#include "model/gguf/printable.h"

namespace motley::jinja {
namespace {

Value Range(const Call& call) {
  constexpr int64_t kMaxItems = 100'000;  // As in Jinja's sandbox.
  call.Required(0, "stop");
  const bool has_start = call.positional.size() > 1;
  const int64_t stop = call.Int(has_start ? 1 : 0, "stop", 0);
  const int64_t step = call.Int(2, "step", 1);
  if (step == 0) return Failure(call.budget, "the step of a range is zero");
  List items(call.budget);
  int64_t item = has_start ? call.Int(0, "start", 0) : 0;
  while (step > 0 ? item < stop : item > stop) {
    if (items.size() == kMaxItems) {
      call.budget.Exceed(absl::StrCat(kMaxItems, " items in a range"));
    }
    if (!items.Add(Value::Int(item))) break;
    if (__builtin_add_overflow(item, step, &item)) break;
  }
  return items;
}

Value RaiseException(const Call& call) {
  constexpr size_t kMaxCharacters = 1000;
  const Value message = ToString(call.budget, call.Get(0, "message"));
  const Value start = GetSlice(call.budget, message, Value::None(),
                               Value::Int(kMaxCharacters), Value::None());
  call.budget.Refuse(start.text().bytes());
  return {};
}

Value StrftimeNow(const Call& call) {
  const Value format = call.String(0, "format");
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  localtime_r(&now, &local);
  local.tm_isdst = -1;  // Python's now() has no zone, so %z and %Z are empty.
  local.tm_zone = "";
  std::string text(256 + 4 * format.text().size(), '\0');
  call.budget.SpendOnReading(4 * text.size());
  if (!call.budget.ok()) return {};
  text.resize(std::strftime(text.data(), text.size(),
                            std::string(format.text().bytes()).c_str(),
                            &local));
  return Text(call.budget, text, format.text().CombinedOrigin());
}

constexpr NamedBuiltin kGlobals[] = {
    {"dict", [](const Call& call) { return Value(DictOfArguments(call)); }},
    {"raise_exception", RaiseException},
    {"range", Range},
    {"strftime_now", StrftimeNow},
};

void FailUnknown(Budget& budget, absl::string_view kind,
                 absl::string_view name) {
  budget.Fail(
      absl::StrCat("the ", kind, " '", Printable(name), "' is not supported"));
}

}  // namespace

const Value* Call::Find(size_t index, absl::string_view name) const {
  return index < positional.size() ? &positional[index] : FindNamed(name);
}

const Value* Call::FindNamed(absl::string_view name) const {
  if (!budget.Spend(named.size())) return nullptr;
  for (const auto& [key, value] : named) {
    if (key.text().bytes() == name) return &value;
  }
  return nullptr;
}

Value Call::Get(size_t index, absl::string_view name,
                const Value& fallback) const {
  const Value* value = Find(index, name);
  return value != nullptr ? *value : fallback;
}

int64_t Call::Int(size_t index, absl::string_view name,
                  int64_t fallback) const {
  const Value value = Get(index, name, Value::Int(fallback));
  if (value.is_integer()) return value.integer();
  budget.Fail(
      absl::StrCat("'", name, "' must be an integer, not ", value.Describe()));
  return fallback;
}

Value Call::String(size_t index, absl::string_view name) const {
  Value value = Required(index, name);
  if (value.is(Kind::kString)) return value;
  budget.Fail(
      absl::StrCat("'", name, "' must be a string, not ", value.Describe()));
  return Text(budget);
}

Value Call::Required(size_t index, absl::string_view name) const {
  if (const Value* value = Find(index, name)) return *value;
  return Failure(budget, absl::StrCat("the argument '", name, "' is missing"));
}

Builtin FindIn(absl::Span<const NamedBuiltin> table, absl::string_view name) {
  for (const NamedBuiltin& builtin : table) {
    if (builtin.name == name) return builtin.run;
  }
  return nullptr;
}

Builtin FindGlobal(absl::string_view name) { return FindIn(kGlobals, name); }

Value Invoke(Builtin builtin, const Call& call) {
  const auto pay = [&call](const Value& value) {
    call.budget.SpendOnReading(value.is(Kind::kString) ? value.text().size()
                                                       : 0);
  };
  pay(call.subject);
  for (const Value& value : call.positional) pay(value);
  for (const auto& [name, value] : call.named) pay(value);
  return call.budget.ok() ? builtin(call) : Value();
}

Value RunFilter(absl::string_view name, const Call& call) {
  Builtin filter = FindScalarFilter(name);
  if (filter == nullptr) filter = FindSequenceFilter(name);
  if (filter != nullptr) return Invoke(filter, call);
  FailUnknown(call.budget, "filter", name);
  return {};
}

bool RunTest(absl::string_view name, const Call& call) {
  if (const Builtin test = FindTest(name)) return test(call).Truth();
  FailUnknown(call.budget, "test", name);
  return false;
}

Dict DictOfArguments(const Call& call) {
  Dict dict(call.budget);
  if (!call.positional.empty()) {
    const Value& source = call.positional.front();
    const Value pairs = Iterate(
        call.budget,
        source.is(Kind::kDict) ? source.dict().View(ListKind::kItems) : source);
    for (const Value& item : pairs.list()) {
      const Value pair = Iterate(call.budget, item);
      if (pair.list().size() != 2) {
        Cannot(call.budget, "make a key and a value of", item);
        break;
      }
      dict.Set(pair.list()[0], pair.list()[1]);
    }
  }
  for (const auto& [name, value] : call.named) dict.Set(name, value);
  return dict;
}

}  // namespace motley::jinja
