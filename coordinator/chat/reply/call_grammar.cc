#include "coordinator/chat/reply/call_grammar.h"

#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/chat/grammar/json_schema.h"

namespace motley {
namespace {

class GrammarWriter {
 public:
  GrammarWriter(const ReplyRules& rules, bool typed)
      : rules_(rules), typed_(typed) {}

  std::string Write() && {
    lines_ = SchemaToGbnf(kAnyObjectSchema, "call-object").value_or("") + "\n";
    if (rules_.form == CallForm::kXml) AddXmlRules();
    std::vector<std::string> calls;
    for (const Tool& tool : rules_.tools) {
      if (rules_.required_tool.empty() || tool.name == rules_.required_tool) {
        calls.push_back(Add(CallOf(tool)));
      }
    }
    Define("call", absl::StrJoin(calls, " | "));
    const bool several = rules_.parallel_calls &&
                         rules_.required_tool.empty() &&
                         rules_.form != CallForm::kBare;
    Define("calls", several ? R"(call ("\n" call)*)" : "call");
    return std::move(lines_);
  }

 private:
  void Define(absl::string_view name, absl::string_view body) {
    absl::StrAppend(&lines_, name, " ::= ", body, "\n");
  }

  std::string NewName() { return absl::StrCat("call-", names_++); }

  std::string Add(absl::string_view body) {
    std::string name = NewName();
    Define(name, body);
    return name;
  }

  // The rule for a part of a tool's schema, or an empty name.
  std::string AddSchema(const Tool& tool, absl::string_view pointer) {
    if (!typed_) return "";
    std::string name = NewName();
    const absl::StatusOr<std::string> lines =
        SchemaToGbnf(tool.schema, name, pointer);
    if (!lines.ok()) return "";
    absl::StrAppend(&lines_, *lines, "\n");
    return name;
  }

  std::string CallOf(const Tool& tool) {
    if (rules_.form == CallForm::kXml) {
      return absl::StrCat(
          GbnfLiteral("<tool_call>\n<function=" + tool.name + ">\n"),
          XmlArgumentsOf(tool), R"( "</function>\n</tool_call>")");
    }
    std::string arguments = AddSchema(tool, "");
    if (arguments.empty()) arguments = "call-object";
    const bool bare = rules_.form == CallForm::kBare;
    const LooseJson name = {.type = LooseJson::kString, .text = tool.name};
    return absl::StrCat(
        GbnfLiteral(absl::StrCat(
            bare ? "" : "<tool_call>\n", R"({"name": )", name.Dump(),
            bare ? R"(, "parameters": )" : R"(, "arguments": )")),
        " ", arguments, bare ? R"( "}")" : R"( "}\n</tool_call>")");
  }

  // `call-text` is any text up to and with the first </parameter>. Only the
  // start of that tag is a '<', so a false start ends at a '<' or a wrong byte.
  void AddXmlRules() {
    constexpr absl::string_view kTag = "</parameter>";
    std::vector<std::string> starts;
    std::vector<std::string> misses;
    for (size_t length = 1; length < kTag.size(); ++length) {
      starts.push_back(GbnfLiteral(kTag.substr(0, length)));
      misses.push_back(
          absl::StrCat(starts.back(), " [^<", kTag.substr(length, 1), "]"));
    }
    Define("call-text", absl::StrCat("([^<] | (", absl::StrJoin(starts, " | "),
                                     ")* (", absl::StrJoin(misses, " | "),
                                     R"())* "</parameter>\n")"));
    Define("call-other", R"("<parameter=" [^<>\n]{1,64} ">\n" call-text)");
  }

  // The required ones come in order, and the others anywhere between them.
  std::string XmlArgumentsOf(const Tool& tool) {
    if (!typed_) return " call-other*";
    std::vector<std::string> required;
    std::vector<std::string> optional;
    for (const Tool::Parameter& parameter : tool.parameters) {
      (parameter.required ? required : optional)
          .push_back(Add(
              absl::StrCat(GbnfLiteral("<parameter=" + parameter.name + ">\n"),
                           " ", XmlValueOf(tool, parameter))));
    }
    std::string between;
    if (!optional.empty()) {
      between = absl::StrCat(" ", Add(absl::StrJoin(optional, " | ")), "{0,",
                             optional.size(), "}");
    }
    std::string sequence = between;
    for (const std::string& each : required) {
      absl::StrAppend(&sequence, " ", each, between);
    }
    return tool.invites_others ? sequence + " call-other*" : sequence;
  }

  // A string has no quotes here, so of its constraints only a list binds.
  std::string XmlValueOf(const Tool& tool, const Tool::Parameter& parameter) {
    const ValueRange& range = parameter.range;
    std::vector<std::string> values;
    if ((range.types & ~(LooseJson::kString | LooseJson::kNull)) == 0) {
      for (const std::string& each : range.strings) {
        values.push_back(GbnfLiteral(each));
      }
      if (!values.empty() && (range.types & LooseJson::kNull) != 0) {
        values.push_back(GbnfLiteral("null"));
      }
    } else if ((range.types & LooseJson::kString) == 0 &&
               !parameter.pointer.empty()) {
      std::string rule = AddSchema(tool, parameter.pointer);
      if (!rule.empty()) values.push_back(std::move(rule));
    }
    if (values.empty()) return "call-text";
    return absl::StrCat("(", absl::StrJoin(values, " | "),
                        R"() "\n</parameter>\n")");
  }

  const ReplyRules& rules_;
  const bool typed_;
  std::string lines_;
  int names_ = 0;
};

}  // namespace

std::string CallGrammar(const ReplyRules& rules, bool typed) {
  return GrammarWriter(rules, typed).Write();
}

}  // namespace motley
