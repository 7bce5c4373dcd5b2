// The tree that a template parses to.

#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_SYNTAX_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_SYNTAX_H_

#include <cstdint>
#include <string>
#include <vector>

namespace motley::jinja {

enum class Operator : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kModulo,
  kPower,
  kConcatenate,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kIn,
  kNotIn,
};

struct Expression {
  // The comments list the operands.
  enum class Kind : uint8_t {
    kAbsent,  // An optional part that was left out. Evaluates as undefined.
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kVariable,
    kCaptured,     // The output of the block that is being filtered.
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, key, value...
    kAttribute,    // subject
    kItem,         // subject, key
    kSlice,        // subject, start, stop, step
    kCall,         // function, arguments...
    kFilter,       // subject, arguments...
    kTest,         // subject, arguments...
    kNamed,        // value. An argument, or a parameter and its default.
    kSpread,       // list. The argument `*list`.
    kSpreadNamed,  // dictionary. The argument `**dictionary`.
    kSign,         // number. `integer` is 1 or -1.
    kNot,          // value
    kAnd,          // left, right
    kOr,           // left, right
    kBinary,       // left, right
    kComparisons,  // first, links... As in `a < b <= c`.
    kLink,         // right
    kConditional,  // condition, if true, if false
  };

  Kind kind = Kind::kAbsent;
  Operator op = Operator::kAdd;  // Of kBinary and kLink.
  int height = 1;
  std::string text;  // A string's bytes, or a name.
  int64_t integer = 0;
  double number = 0;
  std::vector<Expression> operands;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  // The comments list the fields in use.
  enum class Kind : uint8_t {
    kPrint,   // value
    kIf,      // body, which holds only kBranch; otherwise
    kBranch,  // condition, body
    kFor,     // target, value, condition, body, otherwise
    kBreak,
    kContinue,
    kSet,      // target, value
    kCapture,  // body; value filters it; target, or else it is printed
    kWith,     // parameters, body
    kMacro,    // target, parameters, body
    kCall,     // value; its caller's parameters and body
  };

  Kind kind = Kind::kPrint;
  int line = 1;
  Expression target;
  Expression value;
  Expression condition;
  std::vector<Expression> parameters;  // Each is kNamed.
  Block body;
  Block otherwise;
};

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_SYNTAX_H_
