#include "cli/command_line.h"

#include <iterator>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/llama_flags.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

std::vector<std::string> Words(absl::string_view line) {
  return absl::StrSplit(line, ' ', absl::SkipEmpty());
}

template <typename T>
T Parse(absl::string_view line, const Variables& variables = {}) {
  const absl::StatusOr<CommandLine> parsed =
      ParseCommandLine(Words(line), variables);
  EXPECT_OK(parsed);
  return parsed.ok() ? std::get<T>(parsed->command) : T();
}

TEST(LlamaFlagsTest, RenamesOrDropsEachFlag) {
  const struct {
    const char *given, *want;
    size_t notices;
  } kCases[] = {
      {"-np 2 -ub 8 -ts 4,1 -dev cpu",
       "--parallel 2 --ubatch-size 8 --tensor-split 4,1 --devices cpu", 0},
      {"-np=2 -c512 -t -1", "--parallel=2 -c512 -t -1", 0},
      {"--jinja a", "a", 0},
      {"-ngl 9 --n-gpu-layers=all -sm none -mg 1",
       "--gpu-layers 9 --gpu-layers=all --split-mode none --main-gpu 1", 0},
      {"-ncmoe 9 a --fit=off b -tb -1 c", "--n-cpu-moe 9 a b c", 2},
      {"-cmoe --mlock --no-mmap a", "--cpu-moe a", 2},
      {"a -ot .ffn_.*_exps.=CPU b", "a --cpu-moe b", 1},
      {R"(-ot=blk\.(\d|1[0-4])\.ffn_.*_exps=CPU)", "--n-cpu-moe=15", 1},
      {R"(-ot blk\.(?:0|1)\.=CPU,output=CPU a -ot exps=CUDA0)",
       "--n-cpu-moe=2 a", 1},
      {R"(-ot blk\.0\.=CUDA0 -ot exps=CPU a)", "a", 1},
      {"-ot ffn_(up|down)_exps=CPU -ot (=CPU a -ot", "a", 1},
      {"--no-op-offload a --op-offload", "--stream-on=none a --stream-on=auto",
       0},
      {"-fa on a -fa b -fa", "a b", 3},
      {"--numa -c 8", "-c 8", 1},
      {"-p -ngl -sys --mlock -a --api-key",
       "-p -ngl --system --mlock -a --api-key", 0},
      {"--ctx_size 8 --n_predict=a_b --n_cpu_moe 9 a_b --system_prompt "
       "--a_b",
       "--ctx-size 8 --max-tokens=a_b --n-cpu-moe 9 a_b --system --a_b", 0},
      {"-v a --log-disable --log-file f --log-colors b -lv 3", "a b", 5},
      {"--no-context-shift --cache-reuse 256 -kvu a --slots --no-slots "
       "--metrics b",
       "a b", 4},
      {"--timeout 600 -cram -1 --swa-full a --no-perf -to 5",
       "--cache-ram -1 a", 4},
      {"serve -to 5 --timeout=6", "serve --timeout 5 --timeout=6", 0},
      {"-- -np", "-- -np", 0},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.given);
    ASSERT_OK_AND_ASSIGN(const TranslatedFlags flags,
                         TranslateLlamaFlags(Words(c.given)));
    EXPECT_EQ(absl::StrJoin(flags.arguments, " "), c.want);
    EXPECT_EQ(flags.notices.size(), c.notices);
  }
}

TEST(LlamaFlagsTest, DroppedFlagsChangeNothingWhereverTheyStand) {
  const char* kept[] = {"model.gguf", "-c 64", "--temp -1", "-a -fa"};
  const char* dropped[] = {"--keep -1", "-fa",     "-fa off",
                           "-fit=on",   "--mlock", "--numa isolate",
                           "--prio 2",  "-tb -1"};
  std::mt19937 random(3);
  for (int round = 0; round < 300; ++round) {
    std::vector<const char*> parts(std::begin(kept), std::end(kept));
    const size_t count = random() % 6;
    for (size_t i = 0; i < count; ++i) {
      parts.insert(parts.begin() + random() % (parts.size() + 1),
                   dropped[random() % std::size(dropped)]);
    }
    const std::string line = absl::StrJoin(parts, " ");
    SCOPED_TRACE(line);
    ASSERT_OK_AND_ASSIGN(const TranslatedFlags flags,
                         TranslateLlamaFlags(Words(line)));
    ASSERT_EQ(absl::StrJoin(flags.arguments, " "), absl::StrJoin(kept, " "));
    ASSERT_EQ(flags.notices.size(), count);
  }
}

TEST(CommandLineTest, ReadsALlamaServerLine) {
  const auto serve = Parse<ServeCommand>(
      "serve -m a.gguf -c 1 -c 4096 -np 2 -t 3 -b 256 -ub 128 -ts 14/22 -ngl "
      "99 "
      "--devices cpu,cpu --kernels portable --host ::1 --port 1 --grpc-port 2 "
      "-a name --temp 0.5 --top-k -1 --top-p 0.25 --min-p 0");
  EXPECT_EQ(serve.model, "a.gguf");
  EXPECT_EQ(serve.plan.context_tokens, 4096);
  EXPECT_EQ(serve.plan.parallel, 2);
  EXPECT_EQ(serve.plan.threads, 3);
  EXPECT_EQ(serve.plan.batch_tokens, 256);
  EXPECT_EQ(serve.plan.step_tokens, 128);
  EXPECT_THAT(serve.plan.layer_shares, ElementsAre(14, 22));
  EXPECT_THAT(serve.plan.devices, ElementsAre("cpu", "cpu"));
  EXPECT_EQ(serve.plan.kernels, "portable");
  EXPECT_EQ(serve.host, "::1");
  EXPECT_EQ(serve.port, 1);
  EXPECT_EQ(serve.grpc_port, 2);
  EXPECT_EQ(serve.alias, "name");
  EXPECT_EQ(serve.request.temperature, 0.5F);
  EXPECT_EQ(serve.request.top_k, 0);
  EXPECT_EQ(serve.request.top_p, 0.25F);
  EXPECT_EQ(serve.request.min_p, 0.0F);
}

TEST(CommandLineTest, ReadsTheFlagsForCards) {
  constexpr int kAll = std::numeric_limits<int>::max();
  const std::pair<std::string, std::optional<int>> layers[] = {
      {"0", 0},      {"33", 33},   {"auto", {}},         {"-1", {}},
      {"all", kAll}, {"-2", kAll}, {"99999999999", kAll}};
  for (const auto& [text, want] : layers) {
    EXPECT_EQ(Parse<ServeCommand>("serve a -ngl " + text).plan.gpu_layers, want)
        << text;
  }
  const PlanOptions plan = Parse<ServeCommand>("serve a -sm none -mg -1").plan;
  EXPECT_EQ(plan.split_mode, "none");
  EXPECT_EQ(plan.main_gpu, -1);
  EXPECT_EQ(plan.gpu_layers, std::nullopt);
  EXPECT_THAT(
      Parse<BenchCommand>("bench --kernels --devices cuda:1,CUDA0").devices,
      ElementsAre("cuda:1", "CUDA0"));
}

TEST(CommandLineTest, TakesEachOfLlamaServersCachesAndDrafters) {
  using enum TensorType;
  using enum PlanOptions::Drafting;
  const struct {
    std::string flags;
    CacheTypes cache;
    PlanOptions::Drafting drafting;
    int most_drafts;
    size_t notices;
  } cases[] = {
      {"", {kF16, kF16}, kAuto, 4, 0},
      {"-ctk Q8_0 -ctv q4_0 --spec-type none", {kQ8_0, kQ4_0}, kNone, 4, 0},
      {"-ctk q5_1 -ctv bf16", {kQ8_0, kF16}, kAuto, 4, 2},
      {"--spec-type ngram-mod --draft-max 48", {}, kNgram, kMaxDrafts, 1},
      {"--spec-type draft-mtp,ngram-simple --draft-max 2", {}, kMtp, 2, 0},
      {"--spec-type draft-simple", {}, kAuto, 4, 1},
      {"--spec-type draft-mtp --spec-draft-n-max 0", {}, kNone, 1, 0},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.flags);
    ASSERT_OK_AND_ASSIGN(const CommandLine line,
                         ParseCommandLine(Words("serve a " + c.flags)));
    const PlanOptions& plan = std::get<ServeCommand>(line.command).plan;
    EXPECT_EQ(plan.cache, c.cache);
    EXPECT_EQ(plan.drafting, c.drafting);
    EXPECT_EQ(plan.most_drafts, c.most_drafts);
    EXPECT_EQ(line.notices.size(), c.notices);
  }
  for (const char* line : {"serve a -ctk q3", "serve a --spec-type q3"}) {
    EXPECT_THAT(MessageOf(ParseCommandLine(Words(line))), HasSubstr("\"q3\""));
  }
}

TEST(CommandLineTest, ReadsTheFlagsForChatsAndMemory) {
  const auto serve = Parse<ServeCommand>(
      "serve -hf a/b:Q8_0 --reasoning-budget 0 --reasoning-format none "
      "--chat-template-file t --chat-template-kwargs {} -cram 512 "
      "--card-reserve 1G --spread --trace t.json");
  EXPECT_EQ(serve.model, "a/b:Q8_0");
  EXPECT_TRUE(serve.pulls);
  EXPECT_EQ(serve.request.reasoning_budget, 0);
  EXPECT_TRUE(serve.request.thoughts_in_text);
  EXPECT_EQ(serve.chat_template_file, "t");
  EXPECT_EQ(serve.request.template_variables, "{}");
  EXPECT_EQ(serve.plan.cache_ram_bytes, 512 << 20);
  EXPECT_EQ(serve.plan.card_reserve_bytes, 1 << 30);
  EXPECT_TRUE(serve.plan.spread);
  EXPECT_EQ(serve.plan.trace_path, "t.json");
}

TEST(VariablesTest, ReadsAnOllamaService) {
  const auto serve =
      Parse<ServeCommand>("serve", {{"OLLAMA_KEEP_ALIVE", "-1"},
                                    {"OLLAMA_LOAD_TIMEOUT", "1m30s"},
                                    {"OLLAMA_MAX_LOADED_MODELS", "1"},
                                    {"OLLAMA_NUM_PARALLEL", "2"},
                                    {"OLLAMA_MAX_QUEUE", "9"},
                                    {"OLLAMA_FLASH_ATTENTION", "true"},
                                    {"OLLAMA_KV_CACHE_TYPE", "\"q4_0\""},
                                    {"OLLAMA_CONTEXT_LENGTH", " 16384\r"},
                                    {"OLLAMA_SCHED_SPREAD", "1"},
                                    {"OLLAMA_GPU_OVERHEAD", "536870913"}});
  EXPECT_EQ(serve.model, "");
  EXPECT_EQ(serve.port, 8080);
  EXPECT_EQ(serve.pool.keep_alive, absl::InfiniteDuration());
  EXPECT_EQ(serve.pool.load_timeout, absl::Seconds(90));
  EXPECT_EQ(serve.pool.loaded_models, 1);
  EXPECT_EQ(serve.plan.parallel, 2);
  EXPECT_EQ(serve.plan.max_queue, 9);
  EXPECT_EQ(serve.plan.cache,
            (CacheTypes{TensorType::kQ4_0, TensorType::kQ4_0}));
  EXPECT_EQ(serve.request_context, 16384);
  EXPECT_TRUE(serve.plan.spread);
  EXPECT_EQ(serve.plan.card_reserve_bytes, 536870913);
}

TEST(VariablesTest, ReadsEachFormOfOllamaHost) {
  const struct {
    const char *given, *host;
    int port;
  } kCases[] = {
      {"0.0.0.0", "0.0.0.0", 11434},
      {"box:81", "box", 81},
      {":81", "0.0.0.0", 81},
      {"http://localhost:81/", "localhost", 81},
      {"'http://localhost'", "localhost", 11434},
      {"[::1]:81", "::1", 81},
      {"[::]", "::", 11434},
      {"::1", "::1", 11434},
      {"", "127.0.0.1", 8080},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.given);
    const auto serve = Parse<ServeCommand>("serve", {{"OLLAMA_HOST", c.given}});
    EXPECT_EQ(serve.host, c.host);
    EXPECT_EQ(serve.port, c.port);
  }
}

TEST(VariablesTest, FlagsComeBeforeLlamaServersAndThoseBeforeOllamas) {
  const Variables variables = {
      {"OLLAMA_HOST", "box:81"},       {"LLAMA_ARG_PORT", "82"},
      {"OLLAMA_NUM_PARALLEL", "2"},    {"LLAMA_ARG_N_PARALLEL", "3"},
      {"LLAMA_ARG_MODEL", "a.gguf"},   {"LLAMA_ARG_ALIAS", "-a_b=c"},
      {"LLAMA_ARG_CPU_MOE", "on"},     {"LLAMA_ARG_CTX_SIZE", "1024"},
      {"LLAMA_ARG_MMPROJ_AUTO", "off"}};
  const auto plain = Parse<ServeCommand>("serve", variables);
  EXPECT_EQ(plain.host, "box");
  EXPECT_EQ(plain.port, 82);
  EXPECT_EQ(plain.plan.parallel, 3);
  EXPECT_EQ(plain.model, "a.gguf");
  EXPECT_EQ(plain.alias, "-a_b=c");
  EXPECT_EQ(plain.plan.hosted_layers, PlanOptions::kAllLayers);
  EXPECT_EQ(plain.plan.encoder_path, "");

  const auto told = Parse<ServeCommand>(
      "serve b.gguf --port 83 -np 4 -ncmoe 5 -c 64 -mm p.gguf", variables);
  EXPECT_EQ(told.port, 83);
  EXPECT_EQ(told.plan.parallel, 4);
  EXPECT_EQ(told.model, "b.gguf");
  EXPECT_EQ(told.plan.hosted_layers, 5);
  EXPECT_EQ(told.plan.context_tokens, 64);
  EXPECT_EQ(told.plan.encoder_path, "p.gguf");
}

TEST(VariablesTest, ACountOfLayersComesBeforeTheirPatterns) {
  const Variables variables = {{"LLAMA_ARG_OVERRIDE_TENSOR", "exps=CPU"}};
  const auto plain = Parse<ServeCommand>("serve a", variables);
  EXPECT_EQ(plain.plan.hosted_layers, PlanOptions::kAllLayers);
  const auto told = Parse<ServeCommand>("serve a -ncmoe 5", variables);
  EXPECT_EQ(told.plan.hosted_layers, 5);
}

TEST(VariablesTest, NamesAnAccessSettingThatIsNotRead) {
  const Variables variables = {{"LLAMA_ARG_CORS_METHODS", "GET"},
                               {"LLAMA_ARG_CORS_ORIGINS", "*"}};
  ASSERT_OK_AND_ASSIGN(const CommandLine line,
                       ParseCommandLine(Words("serve"), variables));
  EXPECT_THAT(line.notices,
              ElementsAre(HasSubstr("Ignoring LLAMA_ARG_CORS_METHODS")));
}

TEST(VariablesTest, NamesThoseThatAreWrongOrDoNothing) {
  for (const char* name : {"OLLAMA_KEEP_ALIVE", "OLLAMA_SCHED_SPREAD",
                           "OLLAMA_KV_CACHE_TYPE", "LLAMA_ARG_CTX_SIZE"}) {
    const Variables variables = {{name, "lots"}, {"LLAMA_ARG_MODEL", "a"}};
    const std::string message =
        MessageOf(ParseCommandLine(Words("serve -a b"), variables));
    EXPECT_THAT(message, AllOf(StartsWith(name), HasSubstr("lots")));
    EXPECT_OK(ParseCommandLine(Words("serve --help"), variables));
  }
  ASSERT_OK_AND_ASSIGN(
      const CommandLine line,
      ParseCommandLine(Words("serve"), {{"GGML_CUDA_MAX_DEVICES", "1"},
                                        {"LLAMA_ARG_JINJA", "1"},
                                        {"LLAMA_ARG_MLOCK", "1"},
                                        {"LLAMA_ARG_THREADS", "1"},
                                        {"OLLAMA_NUM_PARALLEL", "0"},
                                        {"OLLAMA_TIMEOUT", "600"}}));
  EXPECT_THAT(line.notices,
              ElementsAre(HasSubstr("CUDA_VISIBLE_DEVICES"),
                          HasSubstr("Ignoring LLAMA_ARG_MLOCK"),
                          HasSubstr("OLLAMA_LOAD_TIMEOUT"),
                          "From the environment: LLAMA_ARG_THREADS."));
}

TEST(CommandLineTest, ReadsIntegersInBaseTen) {
  const auto serve =
      Parse<ServeCommand>("serve a -c 0100 -b 08192 --port 08080 -s 010");
  EXPECT_EQ(serve.plan.context_tokens, 100);
  EXPECT_EQ(serve.plan.batch_tokens, 8192);
  EXPECT_EQ(serve.port, 8080);
  EXPECT_EQ(serve.request.seed, 10);
}

TEST(CommandLineTest, LeavesUnsetWhatIsAutomatic) {
  const auto serve =
      Parse<ServeCommand>("serve a -t -1 -np -1 -n -1 -s -1 --reasoning auto");
  EXPECT_EQ(serve.request.max_tokens, std::nullopt);
  EXPECT_EQ(serve.request.seed, std::nullopt);
  EXPECT_EQ(serve.request.thinking, std::nullopt);
  EXPECT_EQ(serve.host, "127.0.0.1");
  EXPECT_EQ(serve.plan.threads, std::nullopt);
  EXPECT_EQ(serve.plan.parallel, std::nullopt);
  EXPECT_EQ(serve.plan.context_tokens, std::nullopt);
  EXPECT_EQ(serve.request.temperature, std::nullopt);
  EXPECT_EQ(serve.request.top_k, std::nullopt);
}

TEST(CommandLineTest, TellsTheModelFromThePrompt) {
  const struct {
    const char *line, *model;
    std::optional<std::string> prompt;
  } kCases[] = {
      {"run", ""},
      {"run a", "a"},
      {"run a b", "a", "b"},
      {"run -p b", "", "b"},
      {"run -m a b", "a", "b"},
      {"run a --prompt -np", "a", "-np"},
      {"run a status", "a", "status"},
      {"run a [b,c]", "a", "[b,c]"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.line);
    const auto run = Parse<RunCommand>(c.line);
    EXPECT_EQ(run.model, c.model);
    EXPECT_EQ(run.prompt, c.prompt);
    EXPECT_FALSE(run.plan.has_value());
  }
}

TEST(CommandLineTest, SaysWhatIsWrong) {
  const struct {
    const char *line, *want;
  } kCases[] = {
      {"sreve a", "sreve"},
      {"serve -a name", "--alias is for one model"},
      {"serve --mmproj p.gguf", "--mmproj is for one model"},
      {"serve --keep-alive soon", "1h30m"},
      {"serve a --cache-ram much", "512M"},
      {"serve a --server", "Leave out --server"},
      {"./main -m a", "motley run"},
      {"./main --server -m a", "motley serve"},
      {"-m a -c 8", "motley serve"},
      {"serve a -m b", "one model"},
      {"serve a --nonsense", "--nonsense"},
      {"serve a -ctx 5", "-ctx"},
      {"serve a -c many", "many"},
      {"serve a -c 99999999999", "99999999999"},
      {"serve a --port 70000", "70000"},
      {"serve a --top-p 2", "--top-p"},
      {"serve a -c 0x10", "base 10"},
      {"serve a --temp nan", "finite"},
      {"serve a --top-p nan", "finite"},
      {"run a --min-p NAN", "finite"},
      {"serve a --presence-penalty inf", "finite"},
      {"serve a --temp 1e20", "--temp"},
      {"serve a --repeat-penalty -1", "--repeat-penalty"},
      {"serve a --reasoning maybe", "maybe"},
      {"plan a --api_key secret", "--api-key ******"},
      {"serve a -ts 1,-1", "4,1"},
      {"serve a -ts nan", "4,1"},
      {"serve a --api-key secret --ssl-key-file k", "--ssl-cert-file"},
      {"perplexity a -f b --numa --api-key=secret", "--api-key=******"},
      {"serve a --api-key ,", "is empty"},
      {"run a b -p c", "more than one prompt"},
      {"serve a -ngl many", "auto or all"},
      {"bench", "--kernels"},
      {"tokenize", "required"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.line);
    const std::string message = MessageOf(ParseCommandLine(Words(c.line)));
    EXPECT_THAT(message, HasSubstr(c.want));
    EXPECT_THAT(message, Not(HasSubstr("secret")));
  }
}

}  // namespace
}  // namespace motley
