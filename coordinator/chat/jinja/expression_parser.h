#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_EXPRESSION_PARSER_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_EXPRESSION_PARSER_H_

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "coordinator/chat/jinja/syntax.h"
#include "coordinator/chat/jinja/token_stream.h"

namespace motley::jinja {

// Reads expressions by recursive descent, with Jinja's precedence. Failures go
// to the stream, which must outlive the parser.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Expression ParseOne();
  // The same without `a if b else c`, for where an `if` may follow.
  Expression ParseOr();
  // One expression, or a tuple without brackets.
  Expression ParseTuple(bool allows_conditional = true);
  // What can be assigned to: names, `namespace.name`, and tuples of these.
  Expression ParseTarget();
  // `name(arguments)`, as it follows a `|`.
  Expression ParseFilter(Expression subject);
  // `name`, or `name = value`.
  Expression ParseParameter();

  // Calls `parse_item` for each item of a list with commas, up to `closer`.
  void ParseItems(absl::string_view closer,
                  absl::FunctionRef<void()> parse_item);

 private:
  using Kind = Expression::Kind;

  Expression ParseAnd();
  Expression ParseNot();
  Expression ParseComparisons();
  Expression ParseBinary(int level);
  Expression ParseUnary(bool takes_filters);
  Expression ParseTest(Expression subject);
  Expression ParsePostfix(Expression subject);
  Expression ParseSubscript(Expression subject);
  Expression ParsePrimary();
  Expression ParseTupleOf(absl::FunctionRef<Expression()> parse_item);
  // Adds arguments to `call`, if a bracket follows.
  Expression ParseArguments(Expression call);

  // Every operand is added through here, which bounds the height of the tree.
  void Add(Expression& parent, Expression operand);

  template <typename... Operands>
  Expression Make(Kind kind, Operands... operands) {
    Expression node = {.kind = kind};
    (Add(node, std::move(operands)), ...);
    return node;
  }

  TokenStream& tokens_;
};

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_EXPRESSION_PARSER_H_
