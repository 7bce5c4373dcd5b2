// What Jinja calls tests: the names that may follow `is`.

#include "coordinator/chat/jinja/builtins.h"
#include "coordinator/chat/jinja/operators.h"
#include "coordinator/chat/jinja/print.h"
#include "coordinator/chat/jinja/string_algorithms.h"

namespace motley::jinja {
namespace {

template <Kind... kKinds>
Value IsOneOf(const Call& call) {
  return Value::Bool((call.subject.is(kKinds) || ...));
}

template <bool kTruth>
Value IsExactly(const Call& call) {
  return Value::Bool(call.subject.IsSameObject(Value::Bool(kTruth)));
}

template <Operator kOperator>
Value Compares(const Call& call) {
  return Apply(call.budget, kOperator, call.subject, call.Required(0, "other"));
}

template <Casing kCasing>
Value PrintsCased(const Call& call) {
  const Value text = ToString(call.budget, call.subject);
  return Value::Bool(call.budget.SpendOnReading(text.text().size()) &&
                     HasCasing(text.text().bytes(), kCasing));
}

Value Leaves(const Call& call, const Value& divisor, int remainder) {
  return Value::Bool(Equal(
      call.budget, Apply(call.budget, Operator::kModulo, call.subject, divisor),
      Value::Int(remainder)));
}

Value IsDefined(const Call& call) {
  return Value::Bool(!call.subject.is(Kind::kUndefined));
}

Value IsSequence(const Call& call) {
  if (!call.subject.is(Kind::kList)) {
    return IsOneOf<Kind::kString, Kind::kDict, Kind::kUndefined>(call);
  }
  return Value::Bool(call.subject.list().has_indices());
}

Value IsSameAs(const Call& call) {
  return Value::Bool(call.subject.IsSameObject(call.Required(0, "other")));
}

Value IsDivisibleBy(const Call& call) {
  return Leaves(call, call.Required(0, "num"), 0);
}

constexpr NamedBuiltin kTests[] = {
    {"defined", IsDefined},
    {"undefined", IsOneOf<Kind::kUndefined>},
    {"none", IsOneOf<Kind::kNone>},
    {"string", IsOneOf<Kind::kString>},
    {"mapping", IsOneOf<Kind::kDict>},
    {"sequence", IsSequence},
    {"iterable", IsOneOf<Kind::kString, Kind::kList, Kind::kDict, Kind::kLoop,
                         Kind::kUndefined>},
    {"callable", IsOneOf<Kind::kFunction, Kind::kLoop, Kind::kUndefined>},
    {"boolean", IsOneOf<Kind::kBool>},
    {"true", IsExactly<true>},
    {"false", IsExactly<false>},
    {"number", IsOneOf<Kind::kBool, Kind::kInt, Kind::kFloat>},
    {"integer", IsOneOf<Kind::kInt>},
    {"float", IsOneOf<Kind::kFloat>},
    {"even", [](const Call& call) { return Leaves(call, Value::Int(2), 0); }},
    {"odd", [](const Call& call) { return Leaves(call, Value::Int(2), 1); }},
    {"divisibleby", IsDivisibleBy},
    {"lower", PrintsCased<Casing::kLower>},
    {"upper", PrintsCased<Casing::kUpper>},
    {"sameas", IsSameAs},
    {"in", Compares<Operator::kIn>},
    {"==", Compares<Operator::kEqual>},
    {"eq", Compares<Operator::kEqual>},
    {"equalto", Compares<Operator::kEqual>},
    {"!=", Compares<Operator::kNotEqual>},
    {"ne", Compares<Operator::kNotEqual>},
    {"<", Compares<Operator::kLess>},
    {"lt", Compares<Operator::kLess>},
    {"lessthan", Compares<Operator::kLess>},
    {"<=", Compares<Operator::kLessOrEqual>},
    {"le", Compares<Operator::kLessOrEqual>},
    {">", Compares<Operator::kGreater>},
    {"gt", Compares<Operator::kGreater>},
    {"greaterthan", Compares<Operator::kGreater>},
    {">=", Compares<Operator::kGreaterOrEqual>},
    {"ge", Compares<Operator::kGreaterOrEqual>},
};

}  // namespace

Builtin FindTest(absl::string_view name) { return FindIn(kTests, name); }

}  // namespace motley::jinja
