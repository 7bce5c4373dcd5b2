#include "coordinator/chat/jinja/evaluator.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "coordinator/chat/jinja/access.h"
#include "coordinator/chat/jinja/builtins.h"
#include "coordinator/chat/jinja/loop.h"
#include "coordinator/chat/jinja/operators.h"
#include "coordinator/chat/jinja/print.h"

namespace motley::jinja {
namespace {

// Of blocks and expressions together, across calls. It keeps the stack under a
// megabyte, and lets a plain macro call itself over a hundred times.
constexpr int kMaxDepth = 600;

// The variables of a macro call, one turn of a loop, or a block such as `with`.
// An `if` has none of its own. `set` never reaches an enclosing scope.
struct Scope {
  const Scope* enclosing = nullptr;
  absl::flat_hash_map<absl::string_view, Value> variables;
};

using ScopePointer = std::shared_ptr<Scope>;

ScopePointer ScopeInside(const ScopePointer& enclosing) {
  return std::make_shared<Scope>(Scope{enclosing.get(), {}});
}

// How a block ended.
enum class Flow : uint8_t { kNormal, kBreak, kContinue };

class Evaluator {
 public:
  explicit Evaluator(const Dict& globals)
      : budget_(globals.budget()), globals_(globals) {}

  Flow Run(const Block& block, const ScopePointer& scope, Text& out) {
    Flow flow = Flow::kNormal;
    if (Descend()) {
      for (const Statement& statement : block) {
        if (flow != Flow::kNormal || !budget_.Spend()) break;
        budget_.set_line(statement.line);
        flow = Run(statement, scope, out);
      }
    }
    --depth_;
    return flow;
  }

 private:
  // The caller undoes it with --depth_, whatever it returns.
  bool Descend() {
    if (++depth_ > kMaxDepth) {
      budget_.Exceed(absl::StrCat(kMaxDepth, " levels of calls and blocks"));
    }
    return budget_.Spend();
  }

  Flow Run(const Statement& statement, const ScopePointer& scope, Text& out) {
    using enum Statement::Kind;
    switch (statement.kind) {
      case kPrint:
        AppendString(Evaluate(statement.value, *scope), out);
        break;
      case kIf:
        return Run(ChooseBranch(statement, *scope), scope, out);
      case kBranch:
        break;
      case kFor:
        return RunFor(statement, scope, out);
      case kBreak:
        return Flow::kBreak;
      case kContinue:
        return Flow::kContinue;
      case kSet:
        Assign(statement.target, Evaluate(statement.value, *scope), *scope);
        break;
      case kCapture:
        return RunCapture(statement, scope, out);
      case kWith: {
        const ScopePointer inner = ScopeInside(scope);
        for (const Expression& parameter : statement.parameters) {
          inner->variables[parameter.text] =
              Evaluate(parameter.operands[0], *scope);
        }
        return Run(statement.body, inner, out);
      }
      case kMacro:
        Assign(statement.target, MakeMacro(statement, scope), *scope);
        break;
      case kCall:
        AppendString(
            EvaluateCall(statement.value, *scope, MakeMacro(statement, scope)),
            out);
        break;
    }
    return Flow::kNormal;
  }

  const Block& ChooseBranch(const Statement& statement, const Scope& scope) {
    for (const Statement& branch : statement.body) {
      budget_.set_line(branch.line);
      if (Evaluate(branch.condition, scope).Truth()) return branch.body;
    }
    return statement.otherwise;
  }

  Flow RunFor(const Statement& statement, const ScopePointer& scope,
              Text& out) {
    Loop::Condition condition;
    if (statement.condition.kind != Expression::Kind::kAbsent) {
      condition = [&](const Value& item) {
        Scope trial = {scope.get(), {}};
        Assign(statement.target, item, trial);
        return Evaluate(statement.condition, trial).Truth();
      };
    }
    const auto loop = std::make_shared<Loop>(
        Iterate(budget_, Evaluate(statement.value, *scope)),
        std::move(condition));
    const Value loop_value = Value::OfLoop(loop);
    // Jinja runs `else` unless some turn reached the end of the body.
    bool completed_a_turn = false;
    const ScopePointer inner = ScopeInside(scope);
    while (const Value* item = loop->Next()) {
      inner->variables.clear();
      inner->variables["loop"] = loop_value;
      Assign(statement.target, *item, *inner);
      const Flow flow = Run(statement.body, inner, out);
      if (flow == Flow::kBreak || !budget_.ok()) break;
      completed_a_turn |= flow == Flow::kNormal;
    }
    loop->Finish();
    if (completed_a_turn) return Flow::kNormal;
    return Run(statement.otherwise, ScopeInside(scope), out);
  }

  Flow RunCapture(const Statement& statement, const ScopePointer& scope,
                  Text& out) {
    const ScopePointer inner = ScopeInside(scope);
    Text captured(budget_);
    const Flow flow = Run(statement.body, inner, captured);
    if (flow != Flow::kNormal) return flow;
    captured_ = std::move(captured);
    const Value value = Evaluate(statement.value, *inner);
    if (statement.target.kind == Expression::Kind::kAbsent) {
      AppendString(value, out);
    } else {
      Assign(statement.target, value, *scope);
    }
    return flow;
  }

  void Assign(const Expression& target, const Value& value, Scope& scope) {
    if (!budget_.Spend()) return;
    if (target.kind == Expression::Kind::kVariable) {
      scope.variables[target.text] = value;
    } else if (target.kind == Expression::Kind::kAttribute) {
      const Value owner = Evaluate(target.operands[0], scope);
      if (owner.is(Kind::kNamespace)) {
        owner.attributes().Set(Text(budget_, target.text), value);
      } else {
        Cannot(budget_, "set an attribute of", owner);
      }
    } else {
      const Value items = Iterate(budget_, value);
      if (items.list().size() != target.operands.size()) {
        budget_.Fail(absl::StrCat("cannot unpack ", items.list().size(),
                                  " values into ", target.operands.size()));
        return;
      }
      for (size_t i = 0; i < target.operands.size(); ++i) {
        Assign(target.operands[i], items.list()[i], scope);
      }
    }
  }

  // The scope will hold the macro, so the macro must not own the scope.
  Value MakeMacro(const Statement& definition, const ScopePointer& scope) {
    return Value::OfFunction(
        budget_, [this, &definition, weak = std::weak_ptr(scope)](Call& call) {
          const ScopePointer home = weak.lock();
          if (home != nullptr) return RunMacro(definition, home, call);
          return Failure(budget_,
                         "a macro is called after its block has ended");
        });
  }

  Value RunMacro(const Statement& definition, const ScopePointer& home,
                 const Call& call) {
    const ScopePointer scope = ScopeInside(home);
    const std::vector<Expression>& parameters = definition.parameters;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Expression& parameter = parameters[i];
      const Value* given = call.Find(i, parameter.text);
      Value value =
          given != nullptr ? *given : Evaluate(parameter.operands[0], *scope);
      scope->variables[parameter.text] = std::move(value);
    }
    List varargs(budget_, ListKind::kTuple);
    for (size_t i = parameters.size(); i < call.positional.size(); ++i) {
      varargs.Add(call.positional[i]);
    }
    Dict kwargs(budget_);
    for (const auto& [name, value] : call.named) {
      if (name.text().bytes() == "caller") {
        scope->variables["caller"] = value;
      } else if (budget_.SpendOnReading(name.text().size()) &&
                 !scope->variables.contains(name.text().bytes())) {
        kwargs.Set(name, value);
      }
    }
    scope->variables.try_emplace("varargs", std::move(varargs));
    scope->variables.try_emplace("kwargs", std::move(kwargs));
    Text out(budget_);
    Run(definition.body, scope, out);
    return out;
  }

  Value Evaluate(const Expression& node, const Scope& scope) {
    Value value = Descend() ? EvaluateNode(node, scope) : Value();
    --depth_;
    return value;
  }

  Value EvaluateNode(const Expression& node, const Scope& scope) {
    const auto operand = [&](size_t index) {
      return Evaluate(node.operands[index], scope);
    };
    using enum Expression::Kind;
    switch (node.kind) {
      case kNone:
        return Value::None();
      case kBool:
        return Value::Bool(node.integer != 0);
      case kInteger:
        return Value::Int(node.integer);
      case kFloat:
        return Value::Float(node.number);
      case kString:
        return Text(budget_, node.text);
      case kVariable:
        return LookUp(node.text, scope);
      case kCaptured:
        return std::exchange(captured_, Value());
      case kList:
      case kTuple:
        return EvaluateList(node, scope);
      case kDict:
        return EvaluateDict(node, scope);
      case kAttribute: {
        Value value = GetAttribute(budget_, operand(0), node.text);
        return value.is(Kind::kUndefined) ? Value::Undefined(node.text) : value;
      }
      case kItem: {
        const Value subject = operand(0);
        return GetItem(budget_, subject, operand(1));
      }
      case kSlice: {
        const Value parts[] = {operand(0), operand(1), operand(2), operand(3)};
        return GetSlice(budget_, parts[0], parts[1], parts[2], parts[3]);
      }
      case kCall:
        return EvaluateCall(node, scope, /*caller=*/{});
      case kFilter:
        return RunFilter(node.text, EvaluateArguments(node, scope));
      case kTest:
        return Value::Bool(RunTest(node.text, EvaluateArguments(node, scope)));
      case kSign: {
        const Value number = operand(0);
        if (!number.is_number())
          return Cannot(budget_, "give a sign to", number);
        return Apply(budget_, Operator::kMultiply, number,
                     Value::Int(node.integer));
      }
      case kNot:
        return Value::Bool(!operand(0).Truth());
      case kAnd:
      case kOr: {
        Value left = operand(0);
        return left.Truth() == (node.kind == kOr) ? left : operand(1);
      }
      case kBinary: {
        const Value left = operand(0);
        return Apply(budget_, node.op, left, operand(1));
      }
      case kComparisons:
        return Value::Bool(EvaluateComparisons(node, scope));
      case kConditional:
        return operand(operand(0).Truth() ? 1 : 2);
      case kNamed:
      case kSpread:
      case kSpreadNamed:
      case kLink:
        return operand(0);
      case kAbsent:
        break;
    }
    return {};
  }

  Value LookUp(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr && budget_.Spend();
         scope = scope->enclosing) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    if (const Value* value = globals_.Find(name)) return *value;
    if (const Builtin builtin = FindGlobal(name)) {
      return Value::OfFunction(
          budget_, [builtin](Call& call) { return Invoke(builtin, call); });
    }
    if (name != "namespace") return Value::Undefined(name);
    return Value::OfFunction(budget_, [this](Call& call) {
      return Value::Namespace(namespaces_.emplace_back(DictOfArguments(call)));
    });
  }

  Value EvaluateList(const Expression& node, const Scope& scope) {
    List list(budget_, node.kind == Expression::Kind::kTuple ? ListKind::kTuple
                                                             : ListKind::kList);
    for (const Expression& item : node.operands)
      list.Add(Evaluate(item, scope));
    return list;
  }

  Value EvaluateDict(const Expression& node, const Scope& scope) {
    Dict dict(budget_);
    for (size_t i = 0; i < node.operands.size(); i += 2) {
      Value key = Evaluate(node.operands[i], scope);
      dict.Set(std::move(key), Evaluate(node.operands[i + 1], scope));
    }
    return dict;
  }

  bool EvaluateComparisons(const Expression& node, const Scope& scope) {
    Value left = Evaluate(node.operands[0], scope);
    for (size_t i = 1; i < node.operands.size(); ++i) {
      Value right = Evaluate(node.operands[i], scope);
      if (!Apply(budget_, node.operands[i].op, left, right).Truth())
        return false;
      left = std::move(right);
    }
    return true;
  }

  // `caller` is the body of a `call` block, or undefined.
  Value EvaluateCall(const Expression& node, const Scope& scope, Value caller) {
    Call call = EvaluateArguments(node, scope);
    const Value function = std::exchange(call.subject, Value());
    if (!function.is(Kind::kFunction)) return Cannot(budget_, "call", function);
    if (caller.is(Kind::kFunction)) {
      call.named.emplace_back(Text(budget_, "caller"), std::move(caller));
    }
    return function.function().run(call);
  }

  // The first operand of `node` becomes the subject.
  Call EvaluateArguments(const Expression& node, const Scope& scope) {
    Call call = {budget_, Evaluate(node.operands[0], scope), {}, {}};
    for (size_t i = 1; i < node.operands.size() && budget_.ok(); ++i) {
      const Expression& argument = node.operands[i];
      Value value = Evaluate(argument, scope);
      if (argument.kind == Expression::Kind::kNamed) {
        call.named.emplace_back(Text(budget_, argument.text), std::move(value));
      } else if (argument.kind == Expression::Kind::kSpread) {
        const Value items = Iterate(budget_, value);
        if (!MakeRoom(call, items.list().size())) break;
        call.positional.insert(call.positional.end(), items.list().begin(),
                               items.list().end());
      } else if (argument.kind == Expression::Kind::kSpreadNamed) {
        SpreadNamed(value, call);
      } else if (MakeRoom(call, 1)) {
        call.positional.push_back(std::move(value));
      }
    }
    return call;
  }

  void SpreadNamed(const Value& names, Call& call) {
    const auto is_named = [](const auto& entry) {
      return entry.first.is(Kind::kString);
    };
    if (!names.is(Kind::kDict) ||
        !std::ranges::all_of(names.dict(), is_named)) {
      Cannot(budget_, "take named arguments from", names);
    } else if (MakeRoom(call, names.dict().size())) {
      call.named.insert(call.named.end(), names.dict().begin(),
                        names.dict().end());
    }
  }

  bool MakeRoom(const Call& call, size_t arguments) {
    constexpr size_t kMaxArguments = 1000;
    if (call.positional.size() + call.named.size() + arguments >
        kMaxArguments) {
      budget_.Exceed(absl::StrCat(kMaxArguments, " arguments in a call"));
    }
    return budget_.Spend(arguments);
  }

  Budget& budget_;
  const Dict& globals_;
  std::deque<Dict> namespaces_;
  Value captured_;  // Read at once, as the leftmost leaf of its filters.
  int depth_ = 0;
};

}  // namespace

absl::StatusOr<PromptText> Render(const Block& program, const Dict& variables) {
  Text out(variables.budget());
  Evaluator(variables).Run(program, std::make_shared<Scope>(), out);
  RETURN_IF_ERROR(variables.budget().status());
  return out.ToPrompt();
}

}  // namespace motley::jinja
