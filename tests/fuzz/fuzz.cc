// Feeds bytes to the parsers that read what strangers wrote.
//
//   motley-fuzz --TARGET FILE...
//
// With MOTLEY_FUZZ it is a libFuzzer program, and also takes its flags and
// folders. Otherwise it fails unless the target takes every file for valid.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/file_descriptor.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/chat/grammar/grammar.h"
#include "coordinator/chat/grammar/json_schema.h"
#include "coordinator/chat/jinja/evaluator.h"
#include "coordinator/chat/jinja/parser.h"
#include "coordinator/chat/reply/reply_parser.h"
#include "glog/logging.h"
#include "model/architectures/model_spec.h"
#include "model/gguf/gguf_file.h"
#include "model/hub/json.h"
#include "model/hub/safetensors.h"
#include "tests/chat/parse_reply.h"
#include "tests/grammar/matches.h"
#include "tests/grammar/piece_tokenizer.h"
#include "topology/json.h"
#include "topology/read.h"
#include "topology/render.h"

namespace motley {
namespace {

// Each target returns the parser's verdict, and crashes if it finds a fault.
using Target = absl::Status (*)(absl::string_view bytes);

void CheckWithin(absl::Span<const std::byte> part, absl::string_view whole) {
  if (part.empty()) return;
  const size_t offset =
      reinterpret_cast<const char*>(part.data()) - whole.data();
  CHECK(offset <= whole.size() && part.size() <= whole.size() - offset);
}

absl::Status FuzzGguf(absl::string_view bytes) {
  ASSIGN_OR_RETURN(const GgufContents contents, ParseGguf(bytes));
  for (const GgufTensor& tensor : contents.tensors) {
    CheckWithin(tensor.data, bytes);
  }
  const auto tokenizer = Tokenizer::Load(contents.metadata);
  if (tokenizer.ok()) {
    const auto text = PromptText::Markup("<|im_start|>the user's 是\xFF 12\n");
    for (const int32_t token : (*tokenizer)->Encode(text)) {
      CHECK(token >= 0 && token < (*tokenizer)->size());
    }
  }
  const FileDescriptor copy(memfd_create("gguf", 0));
  CHECK_EQ(write(copy.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  ASSIGN_OR_RETURN(const GgufFile file,
                   GgufFile::Open(absl::StrCat("/proc/self/fd/", copy.get())));
  ASSIGN_OR_RETURN(const ModelSpec model, ReadModelSpec(file));
  ReadDrafter(file, model).IgnoreError();
  return tokenizer.status();
}

absl::Status FuzzSafetensors(absl::string_view bytes) {
  ASSIGN_OR_RETURN(const auto tensors, hub::ParseSafetensors(bytes, "input"));
  for (const auto& [name, tensor] : tensors) CheckWithin(tensor.data, bytes);
  return absl::OkStatus();
}

absl::Status FuzzJinja(absl::string_view bytes) {
  constexpr absl::string_view kConversation = R"(
    {%- set tools = [{"type": "function", "function": {"name": "f",
      "description": text, "parameters": {"type": "object",
      "properties": {"x": {"type": "number", "enum": [1.5, none]}}}}}] -%}
    {%- set messages = [{"role": "user", "content": text},
      {"role": "assistant", "content": "", "tool_calls":
       [{"function": {"name": "f", "arguments": {"x": 1.5} } }]},
      {"role": "tool", "content": text}] -%}
    {%- set add_generation_prompt = true -%})";
  ASSIGN_OR_RETURN(const jinja::Block program,
                   jinja::Parse(absl::StrCat(kConversation, bytes)));
  // The real limits would let a loop take the fuzzer's time.
  jinja::Budget budget(
      {.steps = 100'000, .memory_bytes = 8 * kMiB, .string_bytes = kMiB});
  jinja::Dict variables(budget);
  variables.Add(jinja::Text(budget, "text"),
                jinja::Text(budget, " Hé, <b>\n", jinja::Origin::kLiteral));
  ASSIGN_OR_RETURN(const PromptText prompt, jinja::Render(program, variables));
  for (const ByteRange range : prompt.literal) {
    CHECK(range.begin <= range.end && range.end <= prompt.bytes.size());
  }
  return absl::OkStatus();
}

// Takes some tokens that the grammar allows, and returns their text if that is
// a whole match. Masks must agree with Accept(), and lead to no dead end.
absl::StatusOr<std::string> Wander(absl::string_view gbnf) {
  static const auto& tokenizer = *new PieceTokenizer(VariedPieces());
  static const auto& compiler = *new GrammarCompiler(tokenizer);
  ASSIGN_OR_RETURN(GrammarMatcher matcher, compiler.Compile(gbnf));
  std::minstd_rand random(gbnf.size());
  std::string text;
  for (int step = 0; step < 24; ++step) {
    const std::shared_ptr<const TokenMask> mask = matcher.Allowed();
    RETURN_IF_ERROR(matcher.status());
    int32_t token = random() % tokenizer.size();
    for (int refused = 0; !Allows(*mask, token); ++refused) {
      CHECK_LT(refused, tokenizer.size()) << "a dead end after " << text;
      if (refused < 4) CHECK(!GrammarMatcher(matcher).Accept(token));
      token = (token + 1) % tokenizer.size();
    }
    if (token == PieceTokenizer::kEnd) break;
    CHECK(matcher.Accept(token) || !matcher.status().ok());
    absl::StrAppend(&text, tokenizer.Piece(token));
  }
  return MayEnd(matcher) ? text : "";
}

absl::Status FuzzGbnf(absl::string_view bytes) {
  return Wander(bytes).status();
}

absl::Status FuzzSchema(absl::string_view bytes) {
  ASSIGN_OR_RETURN(const std::string gbnf, SchemaToGbnf(bytes));
  const absl::StatusOr<std::string> text = Wander(gbnf);
  CHECK(!absl::StrContains(text.status().message(), "is wrong at")) << gbnf;
  // A longer one might nest deeper than this reader goes.
  if (text.ok() && !text->empty() && text->size() < 2 * hub::Json::kMaxDepth) {
    CHECK(hub::Json::Parse(*text, "it").ok()) << *text;
  }
  return text.status();
}

// Two bytes of settings, a tool's schema, a zero byte, and the model's answer.
absl::Status FuzzToolCall(absl::string_view bytes) {
  if (bytes.size() < 2) return absl::InvalidArgumentError("It is too short.");
  const uint8_t settings = bytes[0];
  const size_t piece_bytes = 1 + static_cast<uint8_t>(bytes[1]) % 16;
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(bytes.substr(2), absl::MaxSplits('\0', 1));
  const auto [schema, answer] = parts;
  const ReplyRules rules = {.thought = static_cast<Thought>(settings % 5),
                            .thoughts_in_text = (settings & 32) != 0,
                            .tools = {Tool::FromSchema("f", schema)},
                            .form = static_cast<CallForm>(settings % 3),
                            .parallel_calls = (settings & 64) == 0};
  const bool ended = settings < 128;
  std::vector<absl::string_view> pieces;
  for (size_t at = 0; at < answer.size(); at += piece_bytes) {
    pieces.push_back(answer.substr(at, piece_bytes));
  }
  const std::vector<ReplyPart> reply = ParseReply(rules, {answer}, ended);
  CHECK(reply == ParseReply(rules, pieces, ended)) << "the cuts matter";
  if (std::ranges::count(reply, ReplyPart::Kind::kCall, &ReplyPart::kind) > 0) {
    return absl::OkStatus();
  }
  return absl::NotFoundError("There is no call in it.");
}

absl::Status FuzzTopology(absl::string_view bytes) {
  ASSIGN_OR_RETURN(const Topology topology, ParseTopology(std::string(bytes)));
  CHECK(!TopologyToText(topology).empty() && !TopologyToSvg(topology).empty());
  const absl::Status again = ParseTopology(TopologyToJson(topology)).status();
  CHECK(again.ok()) << "its own JSON is refused: " << again;
  return absl::OkStatus();
}

Target TargetOf(int argc, char** argv) {
  constexpr std::pair<absl::string_view, Target> kTargets[] = {
      {"--gguf", FuzzGguf},        {"--safetensors", FuzzSafetensors},
      {"--jinja", FuzzJinja},      {"--gbnf", FuzzGbnf},
      {"--schema", FuzzSchema},    {"--tool_call", FuzzToolCall},
      {"--topology", FuzzTopology}};
  for (const auto& [flag, target] : kTargets) {
    if (argc > 1 && flag == argv[1]) return target;
  }
  LOG(FATAL) << "Name a target first, such as --gguf.";
}

}  // namespace
}  // namespace motley

#ifdef MOTLEY_FUZZ

static motley::Target target;

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  target = motley::TargetOf(*argc, *argv);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target({reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}

#else

int main(int argc, char** argv) {
  const motley::Target target = motley::TargetOf(argc, argv);
  for (int i = 2; i < argc; ++i) {
    const auto file = motley::MappedMemory::OfFile(argv[i]);
    const absl::Status verdict =
        file.ok() ? target(file->text()) : file.status();
    if (verdict.ok()) continue;
    LOG(ERROR) << argv[i] << ": " << verdict;
    return 1;
  }
  return 0;
}

#endif
