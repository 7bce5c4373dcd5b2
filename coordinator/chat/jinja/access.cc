#include "coordinator/chat/jinja/access.h"

#include <algorithm>
#include <limits>

#include "coordinator/chat/jinja/builtins.h"
#include "coordinator/chat/jinja/loop.h"
#include "coordinator/chat/jinja/string_algorithms.h"
#include "model/tokenizer/utf8.h"

namespace motley::jinja {
namespace {

bool HasIndices(const Value& value) {
  return value.is(Kind::kString) ||
         (value.is(Kind::kList) && value.list().has_indices());
}

// The characters [first, first + count), which must exist.
Text Substring(const Text& text, int64_t first, int64_t count) {
  size_t at = 0;
  for (; first > 0; --first) at += CharAt(text.bytes(), at).bytes;
  const size_t begin = at;
  for (; count > 0; --count) at += CharAt(text.bytes(), at).bytes;
  return text.Part({begin, at});
}

// The indices first, first + step, and so on.
struct Stride {
  int64_t first;
  int64_t count;
};

Stride StrideOf(const Value& start, const Value& stop, int64_t step,
                int64_t length) {
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = length + low;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Kind::kNone)) return fallback;
    const int64_t index = bound.integer();
    return std::clamp(index < 0 ? index + length : index, low, high);
  };
  const int64_t first = resolve(start, step > 0 ? low : high);
  const int64_t end = resolve(stop, step > 0 ? high : low);
  const int64_t distance = step > 0 ? end - first : first - end;
  return {first, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

}  // namespace

Value GetAttribute(Budget& budget, const Value& subject,
                   absl::string_view name) {
  if (subject.is(Kind::kUndefined))
    return Cannot(budget, "look inside", subject);
  if (const Builtin method = FindMethod(subject.kind(), name)) {
    return Value::OfFunction(
        budget,
        [method, subject](Call& call) {
          call.subject = subject;
          return Invoke(method, call);
        },
        subject.depth());
  }
  if (subject.is(Kind::kLoop)) return subject.loop().Attribute(name);
  const Value* item = nullptr;
  if (subject.is(Kind::kNamespace)) item = subject.attributes().Find(name);
  if (subject.is(Kind::kDict)) item = subject.dict().Find(name);
  return item != nullptr ? *item : Value();
}

Value GetItem(Budget& budget, const Value& subject, const Value& key) {
  if (subject.is(Kind::kUndefined))
    return Cannot(budget, "look inside", subject);
  if (subject.is(Kind::kDict)) {
    if (const Value* item = subject.dict().Find(key)) return *item;
  }
  if (key.is(Kind::kString)) {
    return GetAttribute(budget, subject, key.text().bytes());
  }
  if (!key.is_integer() || !HasIndices(subject)) return {};
  const int64_t length = Length(budget, subject);
  const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  if (subject.is(Kind::kList)) return subject.list()[index];
  return Substring(subject.text(), index, 1);
}

Value GetSlice(Budget& budget, const Value& subject, const Value& start,
               const Value& stop, const Value& step) {
  if (!HasIndices(subject)) return Cannot(budget, "slice", subject);
  for (const Value* bound : {&start, &stop, &step}) {
    if (!bound->is_integer() && !bound->is(Kind::kNone)) {
      return Cannot(budget, "slice at", *bound);
    }
  }
  const int64_t gap =
      step.is(Kind::kNone)
          ? 1
          : std::max(step.integer(), -std::numeric_limits<int64_t>::max());
  if (gap == 0) return Failure(budget, "the step of a slice cannot be zero");
  const auto [first, count] =
      StrideOf(start, stop, gap, Length(budget, subject));
  const bool is_text = subject.is(Kind::kString);
  if (is_text && gap == 1) return Substring(subject.text(), first, count);

  const Value items = Iterate(budget, subject);
  Text text(budget);
  List list(budget, items.list().kind());
  for (int64_t i = 0; i < count && budget.ok(); ++i) {
    const Value& item = items.list()[first + i * gap];
    if (is_text) {
      text.Append(item.text());
    } else {
      list.Add(item);
    }
  }
  if (is_text) return text;
  return list;
}

int64_t Length(Budget& budget, const Value& subject) {
  if (subject.is(Kind::kString)) {
    if (!budget.SpendOnReading(subject.text().size())) return 0;
    return CountChars(subject.text().bytes());
  }
  if (subject.is(Kind::kList) &&
      subject.list().kind() != ListKind::kGenerator) {
    return subject.list().size();
  }
  if (subject.is(Kind::kDict)) return subject.dict().size();
  if (!subject.is(Kind::kUndefined))
    Cannot(budget, "take the length of", subject);
  return 0;
}

Value Iterate(Budget& budget, const Value& subject) {
  if (subject.is(Kind::kList)) return subject;
  if (subject.is(Kind::kString)) return Characters(subject.text());
  if (subject.is(Kind::kDict)) return subject.dict().View(ListKind::kKeys);
  if (!subject.is(Kind::kUndefined)) Cannot(budget, "loop over", subject);
  return List(budget);
}

}  // namespace motley::jinja
