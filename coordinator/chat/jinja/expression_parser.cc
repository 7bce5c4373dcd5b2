#include "coordinator/chat/jinja/expression_parser.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"

namespace motley::jinja {
namespace {

// `a + b + c` grows a tree without nesting the parser, so height has its own
// limit. Python's compiler stops near 200.
constexpr int kMaxHeight = 256;

// Higher levels bind tighter. All of them group from the left.
constexpr int kComparisonLevel = 0;
constexpr int kPowerLevel = 4;
constexpr struct {
  absl::string_view word;
  Operator op;
  int level;
} kOperators[] = {
    {"==", Operator::kEqual, 0},       {"!=", Operator::kNotEqual, 0},
    {"<", Operator::kLess, 0},         {"<=", Operator::kLessOrEqual, 0},
    {">", Operator::kGreater, 0},      {">=", Operator::kGreaterOrEqual, 0},
    {"in", Operator::kIn, 0},          {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},     {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},     {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3}, {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, 4},
};

std::optional<Operator> TakeOperator(TokenStream& tokens, int level) {
  if (level == kComparisonLevel && tokens.Sees("in", 1) &&
      tokens.Accept("not")) {
    tokens.Take();
    return Operator::kNotIn;
  }
  for (const auto& candidate : kOperators) {
    if (candidate.level == level && tokens.Accept(candidate.word)) {
      return candidate.op;
    }
  }
  return std::nullopt;
}

// Whether a test's argument follows without brackets, as in `is divisibleby 3`.
bool SeesBareArgument(const TokenStream& tokens) {
  if (tokens.Peek().kind == Token::Kind::kSymbol) {
    return tokens.Sees("[") || tokens.Sees("{");
  }
  return !tokens.Sees("else") && !tokens.Sees("or") && !tokens.Sees("and");
}

}  // namespace

Expression ExpressionParser::ParseOne() {
  const TokenStream::Nesting nesting(tokens_);
  Expression value = ParseOr();
  while (tokens_.Accept("if")) {
    Expression condition = ParseOr();
    Expression otherwise = tokens_.Accept("else") ? ParseOne() : Expression();
    value = Make(Kind::kConditional, std::move(condition), std::move(value),
                 std::move(otherwise));
  }
  return value;
}

Expression ExpressionParser::ParseOr() {
  Expression left = ParseAnd();
  while (tokens_.Accept("or"))
    left = Make(Kind::kOr, std::move(left), ParseAnd());
  return left;
}

Expression ExpressionParser::ParseTuple(bool allows_conditional) {
  return ParseTupleOf(
      [&] { return allows_conditional ? ParseOne() : ParseOr(); });
}

Expression ExpressionParser::ParseTarget() {
  const TokenStream::Nesting nesting(tokens_);
  return ParseTupleOf([this] {
    if (tokens_.Accept("(")) {
      Expression inner = ParseTarget();
      tokens_.Expect(")");
      return inner;
    }
    Expression target = {.kind = Kind::kVariable, .text = tokens_.ExpectName()};
    if (tokens_.Accept(".")) {
      target = Make(Kind::kAttribute, std::move(target));
      target.text = tokens_.ExpectName();
    }
    return target;
  });
}

Expression ExpressionParser::ParseFilter(Expression subject) {
  Expression filter = Make(Kind::kFilter, std::move(subject));
  filter.text = tokens_.ExpectName();
  return ParseArguments(std::move(filter));
}

Expression ExpressionParser::ParseParameter() {
  Expression parameter = {.kind = Kind::kNamed, .text = tokens_.ExpectName()};
  Add(parameter, tokens_.Accept("=") ? ParseOne() : Expression());
  return parameter;
}

void ExpressionParser::ParseItems(absl::string_view closer,
                                  absl::FunctionRef<void()> parse_item) {
  while (!tokens_.Sees(closer)) {
    parse_item();
    if (!tokens_.Accept(",")) break;
  }
  tokens_.Expect(closer);
}

Expression ExpressionParser::ParseAnd() {
  Expression left = ParseNot();
  while (tokens_.Accept("and")) {
    left = Make(Kind::kAnd, std::move(left), ParseNot());
  }
  return left;
}

Expression ExpressionParser::ParseNot() {
  if (!tokens_.Accept("not")) return ParseComparisons();
  const TokenStream::Nesting nesting(tokens_);
  return Make(Kind::kNot, ParseNot());
}

Expression ExpressionParser::ParseComparisons() {
  Expression chain =
      Make(Kind::kComparisons, ParseBinary(kComparisonLevel + 1));
  while (const auto op = TakeOperator(tokens_, kComparisonLevel)) {
    Add(chain, Make(Kind::kLink, ParseBinary(kComparisonLevel + 1)));
    chain.operands.back().op = *op;
  }
  if (chain.operands.size() == 1) return std::move(chain.operands.front());
  return chain;
}

Expression ExpressionParser::ParseBinary(int level) {
  if (level > kPowerLevel) return ParseUnary(/*takes_filters=*/true);
  Expression left = ParseBinary(level + 1);
  while (const auto op = TakeOperator(tokens_, level)) {
    left = Make(Kind::kBinary, std::move(left), ParseBinary(level + 1));
    left.op = *op;
  }
  return left;
}

Expression ExpressionParser::ParseUnary(bool takes_filters) {
  Expression value;
  if (const bool negates = tokens_.Accept("-");
      negates || tokens_.Accept("+")) {
    const TokenStream::Nesting nesting(tokens_);
    value = Make(Kind::kSign, ParseUnary(/*takes_filters=*/false));
    value.integer = negates ? -1 : 1;
  } else {
    value = ParsePostfix(ParsePrimary());
  }
  while (takes_filters) {
    if (tokens_.Accept("|")) {
      value = ParseFilter(std::move(value));
    } else if (tokens_.Accept("is")) {
      value = ParseTest(std::move(value));
    } else if (tokens_.Sees("(")) {
      value = ParseArguments(Make(Kind::kCall, std::move(value)));
    } else {
      break;
    }
  }
  return value;
}

Expression ExpressionParser::ParseTest(Expression subject) {
  const bool negated = tokens_.Accept("not");
  Expression test = Make(Kind::kTest, std::move(subject));
  test.text = tokens_.ExpectName();
  if (SeesBareArgument(tokens_)) {
    Add(test, ParsePostfix(ParsePrimary()));
  } else {
    test = ParseArguments(std::move(test));
  }
  if (negated) return Make(Kind::kNot, std::move(test));
  return test;
}

Expression ExpressionParser::ParsePostfix(Expression subject) {
  while (true) {
    if (tokens_.Accept("[")) {
      subject = ParseSubscript(std::move(subject));
      tokens_.Expect("]");
    } else if (tokens_.Sees("(")) {
      subject = ParseArguments(Make(Kind::kCall, std::move(subject)));
    } else if (!tokens_.Accept(".")) {
      return subject;
    } else if (tokens_.Peek().kind == Token::Kind::kInteger) {
      subject = Make(Kind::kItem, std::move(subject), ParsePrimary());
    } else {
      subject = Make(Kind::kAttribute, std::move(subject));
      subject.text = tokens_.ExpectName();
    }
  }
}

Expression ExpressionParser::ParseSubscript(Expression subject) {
  const auto parse_bound = [this] {
    return tokens_.Sees(":") || tokens_.Sees("]") ? Make(Kind::kNone)
                                                  : ParseOne();
  };
  Expression start = tokens_.Sees(":") ? Make(Kind::kNone) : ParseTuple();
  if (!tokens_.Accept(":")) {
    return Make(Kind::kItem, std::move(subject), std::move(start));
  }
  Expression slice =
      Make(Kind::kSlice, std::move(subject), std::move(start), parse_bound());
  Add(slice, tokens_.Accept(":") ? parse_bound() : Make(Kind::kNone));
  return slice;
}

Expression ExpressionParser::ParsePrimary() {
  Expression value;
  const Token::Kind next = tokens_.Peek().kind;
  if (next == Token::Kind::kString) {
    value.kind = Kind::kString;
    while (tokens_.Peek().kind == next) value.text += tokens_.Take().text;
  } else if (next == Token::Kind::kInteger) {
    value = {.kind = Kind::kInteger, .integer = tokens_.Take().integer};
  } else if (next == Token::Kind::kFloat) {
    value = {.kind = Kind::kFloat, .number = tokens_.Take().number};
  } else if (tokens_.Accept("true") || tokens_.Accept("True")) {
    value = {.kind = Kind::kBool, .integer = 1};
  } else if (tokens_.Accept("false") || tokens_.Accept("False")) {
    value.kind = Kind::kBool;
  } else if (tokens_.Accept("none") || tokens_.Accept("None")) {
    value.kind = Kind::kNone;
  } else if (next == Token::Kind::kName) {
    value = {.kind = Kind::kVariable, .text = tokens_.Take().text};
  } else if (tokens_.Accept("(")) {
    value = tokens_.Sees(")") ? Make(Kind::kTuple) : ParseTuple();
    tokens_.Expect(")");
  } else if (tokens_.Accept("[")) {
    value.kind = Kind::kList;
    ParseItems("]", [&] { Add(value, ParseOne()); });
  } else if (tokens_.Accept("{")) {
    value.kind = Kind::kDict;
    ParseItems("}", [&] {
      Add(value, ParseOne());
      tokens_.Expect(":");
      Add(value, ParseOne());
    });
  } else {
    tokens_.FailExpecting("an expression");
  }
  return value;
}

Expression ExpressionParser::ParseTupleOf(
    absl::FunctionRef<Expression()> parse_item) {
  Expression first = parse_item();
  if (!tokens_.Sees(",")) return first;
  Expression tuple = Make(Kind::kTuple, std::move(first));
  while (tokens_.Accept(",") && !tokens_.Sees(")") && !tokens_.Sees("}}") &&
         !tokens_.Sees("%}") && !tokens_.Sees("in")) {
    Add(tuple, parse_item());
  }
  return tuple;
}

Expression ExpressionParser::ParseArguments(Expression call) {
  if (!tokens_.Accept("(")) return call;
  ParseItems(")", [&] {
    if (tokens_.Accept("*")) {
      Add(call, Make(Kind::kSpread, ParseOne()));
    } else if (tokens_.Accept("**")) {
      Add(call, Make(Kind::kSpreadNamed, ParseOne()));
    } else {
      Add(call, tokens_.Sees("=", 1) ? ParseParameter() : ParseOne());
    }
  });
  return call;
}

void ExpressionParser::Add(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxHeight) {
    tokens_.Fail(absl::StrCat("an expression is more than ", kMaxHeight,
                              " operations deep"));
  }
  parent.operands.push_back(std::move(operand));
}

}  // namespace motley::jinja
