// The methods of strings, lists, dictionaries and loops. As in the sandbox that
// templates are written for, none changes a list or a dictionary.

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "coordinator/chat/jinja/access.h"
#include "coordinator/chat/jinja/builtins.h"
#include "coordinator/chat/jinja/format.h"
#include "coordinator/chat/jinja/loop.h"
#include "coordinator/chat/jinja/print.h"
#include "coordinator/chat/jinja/string_algorithms.h"
#include "model/tokenizer/utf8.h"

namespace motley::jinja {
namespace {

template <Side kSide>
Value StripMethod(const Call& call) {
  return Strip(call.subject.text(), kSide, call.Get(0, "chars"));
}

template <Side kSide>
Value SplitMethod(const Call& call) {
  return Split(call.subject.text(), kSide, call.Get(0, "sep"),
               call.Int(1, "maxsplit", -1));
}

Value SplitLinesMethod(const Call& call) {
  return SplitLines(call.subject.text(), call.Flag(0, "keepends"));
}

template <Side kSide>
Value Partition(const Call& call) {
  const Text& text = call.subject.text();
  const Value separator = call.String(0, "sep");
  const absl::string_view needle = separator.text().bytes();
  if (needle.empty()) return Failure(call.budget, "the separator is empty");
  size_t begin = kSide == Side::kLeft ? Find(text.bytes(), needle)
                                      : FindLast(text.bytes(), needle);
  size_t end = begin + needle.size();
  if (begin == kNotFound) begin = end = kSide == Side::kLeft ? text.size() : 0;
  List parts(call.budget, ListKind::kTuple);
  parts.Add(text.Part({0, begin}));
  parts.Add(text.Part({begin, end}));
  parts.Add(text.Part({end, text.size()}));
  return parts;
}

template <Casing kCasing>
Value RecaseMethod(const Call& call) {
  return Recase(call.subject.text(), kCasing);
}

template <Casing kCasing>
Value IsCased(const Call& call) {
  return Value::Bool(HasCasing(call.subject.text().bytes(), kCasing));
}

template <bool (*... kClasses)(char32_t)>
Value ConsistsOf(const Call& call) {
  const absl::string_view text = call.subject.text().bytes();
  for (size_t at = 0; at < text.size(); at += CharAt(text, at).bytes) {
    if (!(kClasses(CharAt(text, at).code) || ...)) return Value::Bool(false);
  }
  return Value::Bool(!text.empty());
}

// The subject between the arguments `start` and `end` of a search. Always
// returns a string.
Value Searched(const Call& call) {
  if (call.positional.size() < 2) return call.subject;
  return ToString(call.budget,
                  GetSlice(call.budget, call.subject, call.Get(1, "start"),
                           call.Get(2, "end"), Value::None()));
}

bool HasAffix(const Text& text, Side side, const Value& affix) {
  if (!affix.is(Kind::kString)) {
    Cannot(text.budget(), "look in a string for", affix);
  }
  if (!text.budget().ok() ||
      !text.budget().SpendOnReading(affix.text().size())) {
    return false;
  }
  return side == Side::kLeft
             ? absl::StartsWith(text.bytes(), affix.text().bytes())
             : absl::EndsWith(text.bytes(), affix.text().bytes());
}

template <Side kSide>
Value HasAffixMethod(const Call& call) {
  const Value searched = Searched(call);
  const auto matches = [&](const Value& affix) {
    return HasAffix(searched.text(), kSide, affix);
  };
  const Value affix = call.Required(0, "affix");
  return Value::Bool(affix.is(Kind::kList)
                         ? std::ranges::any_of(affix.list(), matches)
                         : matches(affix));
}

template <Side kSide>
Value RemoveAffix(const Call& call) {
  const Text& text = call.subject.text();
  const Value affix = call.Required(0, "affix");
  if (!HasAffix(text, kSide, affix)) return call.subject;
  const size_t bytes = affix.text().size();
  return kSide == Side::kLeft ? text.Part({bytes, text.size()})
                              : text.Part({0, text.size() - bytes});
}

template <Side kSide, bool kMustFind>
Value FindInString(const Call& call) {
  const Value needle = call.String(0, "sub");
  const Value searched = Searched(call);
  const absl::string_view text = searched.text().bytes();
  const size_t found = kSide == Side::kLeft
                           ? Find(text, needle.text().bytes())
                           : FindLast(text, needle.text().bytes());
  if (found == kNotFound) {
    return kMustFind ? Failure(call.budget, "the substring is not found")
                     : Value::Int(-1);
  }
  int64_t start = call.Get(1, "start").integer();
  if (start < 0) {
    start = std::max<int64_t>(start + Length(call.budget, call.subject), 0);
  }
  return Value::Int(start +
                    static_cast<int64_t>(CountChars(text.substr(0, found))));
}

Value CountInString(const Call& call) {
  const Value needle = call.String(0, "sub");
  const Value searched = Searched(call);
  if (!needle.Truth()) return Value::Int(Length(call.budget, searched) + 1);
  int64_t count = 0;
  for (size_t at = 0; call.budget.Spend(); at += needle.text().size()) {
    at = Find(searched.text().bytes(), needle.text().bytes(), at);
    if (at == kNotFound) break;
    ++count;
  }
  return Value::Int(count);
}

Value ReplaceMethod(const Call& call) {
  return Replace(call.subject.text(), call.String(0, "old").text(),
                 call.String(1, "new").text(), call.Int(2, "count", -1));
}

Value JoinWithSubject(const Call& call) {
  const Value items = Iterate(call.budget, call.Required(0, "iterable"));
  Text out(call.budget);
  for (size_t i = 0; i < items.list().size(); ++i) {
    const Value& item = items.list()[i];
    if (!item.is(Kind::kString)) return Cannot(call.budget, "join", item);
    if (i > 0) out.Append(call.subject.text());
    out.Append(item.text());
  }
  return out;
}

template <Side kSide>
Value PadMethod(const Call& call) {
  const Value fill = call.positional.size() > 1 ? call.String(1, "fillchar")
                                                : Text(call.budget, " ");
  return Pad(call.subject.text(), kSide, call.Int(0, "width", 0), fill.text());
}

Value IndexInList(const Call& call) {
  const Value wanted = call.Required(0, "value");
  const List& list = call.subject.list();
  for (size_t i = 0; i < list.size(); ++i) {
    if (Equal(call.budget, list[i], wanted)) return Value::Unsigned(i);
  }
  return Failure(call.budget, "the item is not in the list");
}

Value CountInList(const Call& call) {
  const Value wanted = call.Required(0, "value");
  return Value::Int(std::ranges::count_if(
      call.subject.list(),
      [&](const Value& item) { return Equal(call.budget, item, wanted); }));
}

template <ListKind kKind>
Value View(const Call& call) {
  return call.subject.dict().View(kKind);
}

Value Get(const Call& call) {
  const Value key = call.Required(0, "key");
  CheckKey(call.budget, key);
  const Value* found = call.subject.dict().Find(key);
  return found != nullptr ? *found : call.Get(1, "default");
}

Value Copy(const Call& call) { return call.subject; }

Value Cycle(const Call& call) {
  if (call.positional.empty()) return call.Required(0, "item");
  return call.positional[call.subject.loop().index() % call.positional.size()];
}

Value Changed(const Call& call) {
  Text state(call.budget);
  for (const Value& value : call.positional) {
    AppendRepr(value, state);
    state.Append(",");
  }
  return Value::Bool(call.subject.loop().Changed(state.bytes()));
}

constexpr NamedBuiltin kStringMethods[] = {
    {"capitalize", RecaseMethod<Casing::kCapitalized>},
    {"center", PadMethod<Side::kBoth>},
    {"count", CountInString},
    {"endswith", HasAffixMethod<Side::kRight>},
    {"find", FindInString<Side::kLeft, false>},
    {"format", FormatWithBraces},
    {"index", FindInString<Side::kLeft, true>},
    {"isalnum", ConsistsOf<IsLetter, IsDigit>},
    {"isalpha", ConsistsOf<IsLetter>},
    {"isdigit", ConsistsOf<IsDigit>},
    {"islower", IsCased<Casing::kLower>},
    {"isspace", ConsistsOf<IsSpace>},
    {"isupper", IsCased<Casing::kUpper>},
    {"join", JoinWithSubject},
    {"ljust", PadMethod<Side::kRight>},
    {"lower", RecaseMethod<Casing::kLower>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"partition", Partition<Side::kLeft>},
    {"removeprefix", RemoveAffix<Side::kLeft>},
    {"removesuffix", RemoveAffix<Side::kRight>},
    {"replace", ReplaceMethod},
    {"rfind", FindInString<Side::kRight, false>},
    {"rindex", FindInString<Side::kRight, true>},
    {"rjust", PadMethod<Side::kLeft>},
    {"rpartition", Partition<Side::kRight>},
    {"rsplit", SplitMethod<Side::kRight>},
    {"rstrip", StripMethod<Side::kRight>},
    {"split", SplitMethod<Side::kLeft>},
    {"splitlines", SplitLinesMethod},
    {"startswith", HasAffixMethod<Side::kLeft>},
    {"strip", StripMethod<Side::kBoth>},
    {"title", RecaseMethod<Casing::kTitle>},
    {"upper", RecaseMethod<Casing::kUpper>},
};

constexpr NamedBuiltin kListMethods[] = {
    {"copy", Copy},
    {"count", CountInList},
    {"index", IndexInList},
};

constexpr NamedBuiltin kDictMethods[] = {
    {"copy", Copy},
    {"get", Get},
    {"items", View<ListKind::kItems>},
    {"keys", View<ListKind::kKeys>},
    {"values", View<ListKind::kValues>},
};

constexpr NamedBuiltin kLoopMethods[] = {
    {"changed", Changed},
    {"cycle", Cycle},
};

}  // namespace

Builtin FindMethod(Kind subject, absl::string_view name) {
  switch (subject) {
    case Kind::kString:
      return FindIn(kStringMethods, name);
    case Kind::kList:
      return FindIn(kListMethods, name);
    case Kind::kDict:
      return FindIn(kDictMethods, name);
    case Kind::kLoop:
      return FindIn(kLoopMethods, name);
    default:
      return nullptr;
  }
}

}  // namespace motley::jinja
