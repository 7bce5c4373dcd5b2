#include "coordinator/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "coordinator/chat/jinja/format.h"
#include "coordinator/chat/jinja/print.h"
#include "coordinator/chat/jinja/string_algorithms.h"

namespace motley::jinja {
namespace {

Value Mismatch(Budget& budget, absl::string_view action, const Value& a,
               const Value& b) {
  return Cannot(budget, absl::StrCat(action, " ", a.Describe(), " and"), b);
}

bool HasIndices(const Value& value) {
  return value.is(Kind::kList) && value.list().has_indices();
}

bool AreLikeLists(const Value& a, const Value& b) {
  return HasIndices(a) && HasIndices(b) && a.list().kind() == b.list().kind();
}

// The remainder takes the sign of the divisor.
double FloatRemainder(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

Value FloatArithmetic(Budget& budget, Operator op, double a, double b) {
  switch (op) {
    case Operator::kAdd:
      return Value::Float(a + b);
    case Operator::kSubtract:
      return Value::Float(a - b);
    case Operator::kMultiply:
      return Value::Float(a * b);
    case Operator::kDivide:
      return Value::Float(a / b);
    case Operator::kModulo:
      return Value::Float(FloatRemainder(a, b));
    case Operator::kFloorDivide: {
      const double quotient = std::round((a - FloatRemainder(a, b)) / b);
      return Value::Float(quotient == 0 ? std::copysign(0.0, a / b) : quotient);
    }
    default: {
      const double power = std::pow(a, b);
      return std::isfinite(power) ? Value::Float(power)
                                  : Failure(budget, "a power is out of range");
    }
  }
}

Value IntegerArithmetic(Budget& budget, Operator op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflows = false;
  if (op == Operator::kAdd) {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (op == Operator::kSubtract) {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (op == Operator::kMultiply ||
             (op == Operator::kFloorDivide && b == -1)) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (op == Operator::kPower) {
    for (; b > 0 && !overflows; b /= 2) {
      if (b % 2 == 1) overflows = __builtin_mul_overflow(result, a, &result);
      if (b > 1) overflows |= __builtin_mul_overflow(a, a, &a);
    }
  } else {
    const int64_t rest = b == -1 ? 0 : a % b;
    const int64_t borrow = rest != 0 && (rest < 0) != (b < 0) ? 1 : 0;
    result = op == Operator::kModulo ? rest + borrow * b : a / b - borrow;
  }
  return overflows ? Failure(budget, "an integer does not fit in 64 bits")
                   : Value::Int(result);
}

Value Join(Budget& budget, const Value& a, const Value& b) {
  Text text(budget);
  AppendString(a, text);
  AppendString(b, text);
  return text;
}

Value RepeatSequence(Budget& budget, const Value& sequence, int64_t count) {
  if (sequence.is(Kind::kString)) return Repeat(sequence.text(), count);
  List list(budget, sequence.list().kind());
  while (count > 0 && sequence.Truth() && list.AddAll(sequence.list())) --count;
  return list;
}

Value Arithmetic(Budget& budget, Operator op, const Value& a, const Value& b) {
  if (a.is_number() && b.is_number()) {
    const bool divides = op == Operator::kDivide ||
                         op == Operator::kFloorDivide ||
                         op == Operator::kModulo;
    if (divides && !b.Truth()) return Failure(budget, "division by zero");
    const bool is_whole = a.is_integer() && b.is_integer() &&
                          op != Operator::kDivide &&
                          (op != Operator::kPower || b.integer() >= 0);
    return is_whole ? IntegerArithmetic(budget, op, a.integer(), b.integer())
                    : FloatArithmetic(budget, op, a.number(), b.number());
  }
  if (op == Operator::kAdd && a.is(Kind::kString) && b.is(Kind::kString)) {
    if (!a.is_safe() && !b.is_safe()) return Join(budget, a, b);
    return Join(budget, EscapeHtml(budget, a), EscapeHtml(budget, b)).AsSafe();
  }
  if (op == Operator::kAdd && AreLikeLists(a, b)) {
    List list(budget, a.list().kind());
    list.AddAll(a.list());
    list.AddAll(b.list());
    return list;
  }
  if (op == Operator::kMultiply && (a.is_integer() || b.is_integer())) {
    const Value& sequence = a.is_integer() ? b : a;
    if (sequence.is(Kind::kString) || HasIndices(sequence)) {
      return RepeatSequence(budget, sequence,
                            (a.is_integer() ? a : b).integer());
    }
  }
  if (op == Operator::kModulo && a.is(Kind::kString)) {
    return FormatWithPercent(a.text(), b);
  }
  return Mismatch(budget, op == Operator::kAdd ? "add" : "compute with", a, b);
}

bool Contains(Budget& budget, const Value& container, const Value& item) {
  if (container.is(Kind::kString) && item.is(Kind::kString)) {
    return budget.SpendOnReading(container.text().size()) &&
           Find(container.text().bytes(), item.text().bytes()) != kNotFound;
  }
  if (container.is(Kind::kList)) {
    return std::ranges::any_of(container.list(), [&](const Value& candidate) {
      return Equal(budget, candidate, item) || !budget.ok();
    });
  }
  if (container.is(Kind::kDict)) {
    return CheckKey(budget, item) && container.dict().Find(item) != nullptr;
  }
  if (!container.is(Kind::kUndefined)) {
    Cannot(budget, absl::StrCat("look for ", item.Describe(), " in"),
           container);
  }
  return false;
}

}  // namespace

Value Apply(Budget& budget, Operator op, const Value& a, const Value& b) {
  switch (op) {
    case Operator::kEqual:
      return Value::Bool(Equal(budget, a, b));
    case Operator::kNotEqual:
      return Value::Bool(!Equal(budget, a, b));
    case Operator::kLess:
      return Value::Bool(std::is_lt(Order(budget, a, b)));
    case Operator::kLessOrEqual:
      return Value::Bool(std::is_lteq(Order(budget, a, b)));
    case Operator::kGreater:
      return Value::Bool(std::is_gt(Order(budget, a, b)));
    case Operator::kGreaterOrEqual:
      return Value::Bool(std::is_gteq(Order(budget, a, b)));
    case Operator::kIn:
      return Value::Bool(Contains(budget, b, a));
    case Operator::kNotIn:
      return Value::Bool(!Contains(budget, b, a));
    case Operator::kConcatenate:
      return Join(budget, a, b);
    default:
      return Arithmetic(budget, op, a, b);
  }
}

std::partial_ordering Order(Budget& budget, const Value& a, const Value& b) {
  if (!budget.Spend()) return std::partial_ordering::unordered;
  if (a.is_integer() && b.is_integer()) return a.integer() <=> b.integer();
  if (a.is_number() && b.is_number()) return a.number() <=> b.number();
  if (a.is(Kind::kString) && b.is(Kind::kString)) {
    budget.SpendOnReading(std::min(a.text().size(), b.text().size()));
    return a.text().bytes().compare(b.text().bytes()) <=> 0;
  }
  if (AreLikeLists(a, b)) {
    const List& left = a.list();
    const List& right = b.list();
    for (size_t i = 0; i < std::min(left.size(), right.size()); ++i) {
      if (!Equal(budget, left[i], right[i])) {
        return Order(budget, left[i], right[i]);
      }
    }
    return left.size() <=> right.size();
  }
  Mismatch(budget, "compare", a, b);
  return std::partial_ordering::unordered;
}

}  // namespace motley::jinja
