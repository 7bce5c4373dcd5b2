#include "coordinator/chat/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/chat/jinja/expression_parser.h"
#include "coordinator/chat/jinja/lexer.h"
#include "coordinator/chat/jinja/token_stream.h"

namespace motley::jinja {
namespace {

constexpr int64_t kMaxSourceBytes = kMiB;

class StatementParser {
 public:
  explicit StatementParser(TokenStream& tokens)
      : tokens_(tokens), expressions_(tokens) {}

  // Stops at the name of a tag that is one of `enders`, or at the end.
  Block ParseBlock(std::initializer_list<absl::string_view> enders) {
    const TokenStream::Nesting nesting(tokens_);
    const auto sees = [this](absl::string_view word) {
      return tokens_.Sees(word);
    };
    Block block;
    while (!tokens_.at_end()) {
      Statement statement = {.line = tokens_.Peek().line};
      if (tokens_.Accept("{{")) {
        statement.value = expressions_.ParseTuple();
        tokens_.Expect("}}");
      } else if (tokens_.Accept("{%")) {
        if (std::ranges::any_of(enders, sees)) break;
        ParseTag(statement);
        tokens_.Expect("%}");
      } else {
        statement.value = {.kind = Expression::Kind::kString,
                           .text = tokens_.Take().text};
      }
      block.push_back(std::move(statement));
    }
    return block;
  }

 private:
  using Kind = Statement::Kind;

  // Reads from the name of a tag to just before its last `%}`.
  void ParseTag(Statement& statement) {
    if (tokens_.Accept("if")) {
      ParseIf(statement);
    } else if (tokens_.Accept("for")) {
      ParseFor(statement);
    } else if (tokens_.Accept("set")) {
      ParseSet(statement);
    } else if (in_loop_ && tokens_.Accept("break")) {
      statement.kind = Kind::kBreak;
    } else if (in_loop_ && tokens_.Accept("continue")) {
      statement.kind = Kind::kContinue;
    } else if (tokens_.Accept("macro")) {
      statement.kind = Kind::kMacro;
      statement.target = {.kind = Expression::Kind::kVariable,
                          .text = tokens_.ExpectName()};
      tokens_.Expect("(");
      ParseParameters(statement);
      statement.body = ParseFunctionBody("endmacro");
    } else if (tokens_.Accept("call")) {
      ParseCall(statement);
    } else if (tokens_.Accept("filter")) {
      statement.kind = Kind::kCapture;
      statement.value = ParseFilters(
          expressions_.ParseFilter({.kind = Expression::Kind::kCaptured}));
      statement.body = ParseBodyUpTo("endfilter");
    } else if (tokens_.Accept("with")) {
      statement.kind = Kind::kWith;
      while (!tokens_.Sees("%}")) {
        statement.parameters.push_back(expressions_.ParseParameter());
        if (!tokens_.Accept(",")) break;
      }
      statement.body = ParseBodyUpTo("endwith");
    } else if (tokens_.Accept("generation")) {
      // It marks the assistant's words for training, and here is only a scope.
      statement.kind = Kind::kWith;
      statement.body = ParseFunctionBody("endgeneration");
    } else if (tokens_.Peek().kind != Token::Kind::kName) {
      tokens_.FailExpecting("the name of a tag");
    } else {
      tokens_.Fail(absl::StrCat("the tag '", tokens_.Peek().text,
                                "' is out of place or not supported"));
    }
  }

  void ParseIf(Statement& statement) {
    statement.kind = Kind::kIf;
    do {
      Statement branch = {.kind = Kind::kBranch, .line = tokens_.Peek().line};
      branch.condition = expressions_.ParseTuple(/*allows_conditional=*/false);
      branch.body = ParseBody({"elif", "else", "endif"});
      statement.body.push_back(std::move(branch));
    } while (tokens_.Accept("elif"));
    if (tokens_.Accept("else")) statement.otherwise = ParseBody({"endif"});
    tokens_.Expect("endif");
  }

  void ParseFor(Statement& statement) {
    statement.kind = Kind::kFor;
    statement.target = expressions_.ParseTarget();
    tokens_.Expect("in");
    statement.value = expressions_.ParseTuple(/*allows_conditional=*/false);
    if (tokens_.Accept("if")) statement.condition = expressions_.ParseOne();
    if (tokens_.Sees("recursive")) {
      tokens_.Fail("recursive loops are not supported");
    }
    const bool was_in_loop = std::exchange(in_loop_, true);
    statement.body = ParseBody({"else", "endfor"});
    in_loop_ = was_in_loop;
    if (tokens_.Accept("else")) statement.otherwise = ParseBody({"endfor"});
    tokens_.Expect("endfor");
  }

  void ParseSet(Statement& statement) {
    statement.target = expressions_.ParseTarget();
    if (tokens_.Accept("=")) {
      statement.kind = Kind::kSet;
      statement.value = expressions_.ParseTuple();
    } else {
      statement.kind = Kind::kCapture;
      statement.value = ParseFilters({.kind = Expression::Kind::kCaptured});
      statement.body = ParseBodyUpTo("endset");
    }
  }

  void ParseCall(Statement& statement) {
    statement.kind = Kind::kCall;
    if (tokens_.Accept("(")) ParseParameters(statement);
    statement.value = expressions_.ParseOne();
    if (statement.value.kind != Expression::Kind::kCall) {
      tokens_.FailExpecting("a call");
    }
    statement.body = ParseFunctionBody("endcall");
  }

  void ParseParameters(Statement& statement) {
    expressions_.ParseItems(")", [&] {
      statement.parameters.push_back(expressions_.ParseParameter());
    });
  }

  Expression ParseFilters(Expression subject) {
    while (tokens_.Accept("|")) {
      subject = expressions_.ParseFilter(std::move(subject));
    }
    return subject;
  }

  Block ParseBody(std::initializer_list<absl::string_view> enders) {
    tokens_.Accept(":");  // Allowed for the sake of Python's habits.
    tokens_.Expect("%}");
    return ParseBlock(enders);
  }

  Block ParseBodyUpTo(absl::string_view ender) {
    Block body = ParseBody({ender});
    tokens_.Expect(ender);
    return body;
  }

  // A body that `break` and `continue` cannot leave.
  Block ParseFunctionBody(absl::string_view ender) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Block body = ParseBodyUpTo(ender);
    in_loop_ = was_in_loop;
    return body;
  }

  TokenStream& tokens_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

absl::StatusOr<Block> Parse(absl::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is longer than ", FormatBytes(kMaxSourceBytes)));
  }
  ASSIGN_OR_RETURN(std::vector<Token> lexed, Lex(source));
  TokenStream tokens(std::move(lexed));
  Block block = StatementParser(tokens).ParseBlock({});
  RETURN_IF_ERROR(tokens.status());
  return block;
}

}  // namespace motley::jinja
