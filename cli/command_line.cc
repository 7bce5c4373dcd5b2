#include "cli/command_line.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/units.h"
#include "cli/llama_flags.h"
#include "kernels/sampling.h"

namespace motley {
namespace {

constexpr char kModelHelp[] =
    "A GGUF file, OWNER/NAME[:QUANT] on Hugging Face, or Ollama's NAME[:TAG]";
constexpr char kServerHelp[] =
    "The gRPC address of a server, in place of a local one";

// These two return a complaint, or nothing. Left to itself, CLI11 reads 0100 as
// octal, and finds "nan" within any range.
std::string NormalizeInteger(std::string& text) {
  int64_t number = 0;
  if (!absl::SimpleAtoi(text, &number)) {
    return absl::StrCat("\"", text, "\" is not a whole number in base 10.");
  }
  text = absl::StrCat(number);
  return "";
}

std::string CheckFinite(const std::string& text) {
  float number = 0;
  if (absl::SimpleAtof(text, &number) && std::isfinite(number)) return "";
  return absl::StrCat("\"", text, "\" is not a finite number.");
}

// Whether T is a Value, or an optional one.
template <typename T, typename Value>
constexpr bool kHolds =
    std::is_same_v<T, Value> || std::is_same_v<T, std::optional<Value>>;

// Adds a flag with one value, shown as `value_name`. If it is repeated the last
// one counts, as it does for llama-server.
template <typename T>
CLI::Option* AddFlag(CLI::App& app, const char* names, const char* value_name,
                     T& value, const char* help) {
  CLI::Option* option =
      app.add_option(names, value, help)->option_text(value_name)->take_last();
  if constexpr (kHolds<T, int> || kHolds<T, int64_t>) {
    option->transform(CLI::Validator(NormalizeInteger, ""));
  } else if constexpr (kHolds<T, float>) {
    option->check(CLI::Validator(CheckFinite, ""));
  }
  return option;
}

std::vector<std::string> SplitDevices(absl::string_view list) {
  std::vector<std::string> devices;
  for (const absl::string_view device :
       absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    devices.emplace_back(absl::StripAsciiWhitespace(device));
  }
  return devices;
}

// The flags that shape a plan, which `serve` and `run` share.
class PlanFlags {
 public:
  void AddTo(CLI::App& app) {
    options_ = {
        AddFlag(app, "-c,--ctx-size", "N", plan_.context_tokens,
                "Tokens of cache in all; 0 is the trained length"),
        AddFlag(app, "--parallel", "N", plan_.parallel,
                "(-np) Requests at once, each with its part of the cache"),
        AddFlag(app, "-t,--threads", "N", plan_.threads,
                "Threads of each CPU worker; -1 is automatic"),
        AddFlag(app, "-b,--batch-size", "N", plan_.batch_tokens,
                "The most tokens in flight (2048)"),
        AddFlag(app, "--ubatch-size", "N", plan_.step_tokens,
                "(-ub) The most tokens in one step (512)"),
        AddFlag(
            app, "--devices", "LIST", devices_,
            "(-dev) One worker each, such as cuda:0,cuda:1,cpu (all cards)"),
        AddFlag(app, "--tensor-split", "LIST", shares_,
                "(-ts) Their shares of the work, such as 4,1"),
        AddFlag(app, "--gpu-layers", "N", gpu_layers_,
                "(-ngl) The most layers on cards, with the head; auto or all"),
        AddFlag(app, "--split-mode", "MODE", plan_.split_mode,
                "(-sm) layer; tensor to divide each layer; none for one card"),
        AddFlag(app, "--main-gpu", "N", plan_.main_gpu,
                "(-mg) Which card that is (0)"),
        AddFlag(app, "--experts-on", "LIST", expert_hosts_,
                "CPU workers for the routed experts, such as cpu,cpu"),
        AddFlag(app, "--n-cpu-moe", "N", plan_.hosted_layers,
                "(-ncmoe) Keep the first N layers' experts off the cards"),
        app.add_flag("--cpu-moe", cpu_moe_, "(-cmoe) Keep all of them off"),
        AddFlag(
            app, "--expert-cache", "SIZE", expert_cache_,
            "A card's memory for the most used of those, such as 2G (auto)"),
        AddFlag(app, "--stream-on", "CARD", plan_.stream_on,
                "The card that computes them for long prompts, or none (auto)"),
        AddFlag(app, "--stream-from", "N", plan_.stream_rows,
                "The fewest tokens in a step for that (by the card's link)"),
        AddFlag(app, "--transport", "NAME", plan_.transport,
                "Between cards: auto, shm or nccl"),
        AddFlag(app, "--kernels", "NAME", plan_.kernels,
                "auto; plain on cards; avx2, portable or reference on CPUs"),
    };
    for (CLI::Option* option : options_) option->group("Plan");
    AddRotaryTo(app);
  }

  bool given() const {
    return std::ranges::any_of(
        options_, [](const CLI::Option* option) { return !option->empty(); });
  }

  absl::StatusOr<PlanOptions> Finish() const {
    PlanOptions plan = plan_;
    if (plan.threads == -1 || plan.threads == 0) plan.threads.reset();
    if (plan.parallel == -1) plan.parallel.reset();
    plan.devices = SplitDevices(devices_);
    plan.expert_hosts = SplitDevices(expert_hosts_);
    RETURN_IF_ERROR(FinishRotary(plan.rotary));
    if (cpu_moe_) plan.hosted_layers = PlanOptions::kAllLayers;
    if (expert_cache_ != "auto") {
      plan.expert_cache_bytes = ParseBytes(expert_cache_);
      if (!plan.expert_cache_bytes) {
        return absl::InvalidArgumentError(absl::StrCat(
            "--expert-cache is \"", expert_cache_,
            "\". Pass a size such as 512M or 2G, 0 for no cache, or auto."));
      }
    }
    ASSIGN_OR_RETURN(plan.gpu_layers, ParseGpuLayers(gpu_layers_));
    if (!shares_.empty()) {
      ASSIGN_OR_RETURN(plan.layer_shares, ParseShares(shares_));
    }
    return plan;
  }

 private:
  void AddRotaryTo(CLI::App& app) {
    RotaryOptions& rotary = plan_.rotary;
    for (CLI::Option* option : {
             AddFlag(app, "--rope-scaling", "TYPE", rotary.scaling,
                     "none, linear or yarn (the model's, or linear)")
                 ->check(CLI::IsMember({"none", "linear", "yarn"})),
             AddFlag(app, "--rope-scale", "X", rotary.factor,
                     "Stretches the context X times"),
             AddFlag(app, "--rope-freq-scale", "X", frequency_scale_,
                     "Stretches it 1/X times"),
             AddFlag(app, "--rope-freq-base", "X", rotary.base,
                     "The base of the rotary frequencies"),
             AddFlag(app, "--yarn-orig-ctx", "N", rotary.original_context,
                     "The context before stretching"),
             AddFlag(app, "--yarn-beta-fast", "X", rotary.fast_turns,
                     "Pairs that turn more often in it keep their speed (32)"),
             AddFlag(app, "--yarn-beta-slow", "X", rotary.slow_turns,
                     "Pairs that turn less often are slowed in full (1)"),
         }) {
      options_.push_back(option->group("Longer contexts"));
    }
  }

  // As for llama-server, 0 and -1 leave a setting to the model.
  absl::Status FinishRotary(RotaryOptions& rotary) const {
    if (frequency_scale_.value_or(0) > 0) {
      if (rotary.factor.value_or(0) > 0) {
        return absl::InvalidArgumentError(
            "--rope-scale and --rope-freq-scale set the same thing. Pass one.");
      }
      rotary.factor = 1 / *frequency_scale_;
    }
    for (std::optional<float>* number :
         {&rotary.factor, &rotary.base, &rotary.fast_turns,
          &rotary.slow_turns}) {
      if (number->value_or(0) <= 0) number->reset();
    }
    if (rotary.original_context.value_or(0) <= 0)
      rotary.original_context.reset();
    constexpr float kMost = 1e6F;
    if (const float factor = rotary.factor.value_or(1);
        factor > kMost || factor < 1 / kMost || rotary.base.value_or(2) <= 1) {
      return absl::InvalidArgumentError(
          "--rope-scale and --rope-freq-scale take 1e-6 to 1e6, and "
          "--rope-freq-base a number above 1.");
    }
    return absl::OkStatus();
  }

  PlanOptions plan_;
  std::optional<float> frequency_scale_;
  std::string devices_;
  std::string shares_;
  std::string expert_hosts_;
  bool cpu_moe_ = false;
  std::string expert_cache_ = "auto";
  std::string gpu_layers_ = "auto";
  std::vector<CLI::Option*> options_;
};

// The flags that shape an answer, which `serve` and `run` also share.
class AnswerFlags {
 public:
  void AddTo(CLI::App& app, const char* group) {
    constexpr double kHuge = 1e9;  // The most that the engine takes.
    const CLI::Range fraction(0.0, 1.0);
    const CLI::Range any(-kHuge, kHuge);
    for (CLI::Option* option : {
             AddFlag(app, "-n,--max-tokens", "N", flags_.max_tokens,
                     "(--n-predict) The most tokens in an answer"),
             AddFlag(app, "-s,--seed", "N", flags_.seed,
                     "Makes answers repeatable; -1 is random"),
             AddFlag(app, "--temp,--temperature", "X", flags_.temperature,
                     "0 takes the likeliest token (the model's, or 0.8)")
                 ->check(any),
             AddFlag(app, "--top-k", "N", flags_.top_k,
                     "Keep this many tokens; 0 keeps all (the model's, or 40)"),
             AddFlag(app, "--top-p", "X", flags_.top_p,
                     "Keep this much probability (the model's, or 0.95)")
                 ->check(fraction),
             AddFlag(app, "--min-p", "X", flags_.min_p,
                     "Drop tokens below this part of the likeliest (the "
                     "model's, or 0.05)")
                 ->check(fraction),
             AddFlag(app, "--repeat-last-n", "N", flags_.penalty_window,
                     "The tokens that the penalties see; -1 is the most (64)"),
             AddFlag(app, "--repeat-penalty", "X", flags_.repeat_penalty,
                     "Divides their logits (1)")
                 ->check(CLI::Range(0.0, kHuge)),
             AddFlag(app, "--frequency-penalty", "X", flags_.frequency_penalty,
                     "Subtracted for each time that one occurs (0)")
                 ->check(any),
             AddFlag(app, "--presence-penalty", "X", flags_.presence_penalty,
                     "Subtracted once if it occurs (0)")
                 ->check(any),
             AddFlag(app, "--reasoning", "MODE", reasoning_,
                     "on, off, or auto for the chat template's choice")
                 ->check(CLI::IsMember({"on", "off", "auto"})),
         }) {
      option->group(group);
    }
  }

  // Values beyond the ranges get the meanings that they have over HTTP.
  RequestFlags Finish() const {
    RequestFlags flags = flags_;
    if (flags.max_tokens.value_or(0) < 0) flags.max_tokens.reset();
    if (flags.seed == -1 ||
        flags.seed == int64_t{std::numeric_limits<uint32_t>::max()}) {
      flags.seed.reset();
    }
    if (flags.temperature.value_or(0) < 0) flags.temperature = 0;
    if (flags.top_k.value_or(0) < 0) flags.top_k = 0;
    const int window = flags.penalty_window.value_or(0);
    if (window < 0 || window > kMaxPenaltyWindow) {
      flags.penalty_window = kMaxPenaltyWindow;
    }
    if (flags.repeat_penalty == 0.0F) flags.repeat_penalty = 1;
    if (reasoning_ != "auto") flags.thinking = reasoning_ == "on";
    return flags;
  }

 private:
  RequestFlags flags_;
  std::string reasoning_ = "auto";
};

void AddTokenFlags(CLI::App& app, const char* group, TokenOptions& token) {
  CLI::Option* file =
      AddFlag(app, "--token-file", "FILE", token.file,
              "Holds the secret that all machines share ($MOTLEY_TOKEN)");
  AddFlag(app, "--token", "TEXT", token.text,
          "The secret itself, which other users here can then see")
      ->group(group)
      ->excludes(file->group(group));
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "motley " MOTLEY_VERSION,
                          "Print the version and exit");
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(27);
    AddRun();
    AddServe();
    AddWorker();
    AddStatus();
    AddPull();
    AddList();
    AddConvert();
    AddTokenize();
    AddBench();
    // Last, or the subcommands would inherit it.
    app_.footer("`motley SUBCOMMAND --help` lists a subcommand's flags.");
  }

  absl::StatusOr<Command> Parse(std::vector<std::string> arguments) {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    try {
      app_.parse(arguments);
    } catch (const CLI::CallForVersion& version) {
      return PrintCommand{absl::StrCat(version.what(), "\n")};
    } catch (const CLI::CallForHelp&) {
      return PrintCommand{app_.help()};
    } catch (const CLI::ExtrasError&) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Not understood: ", absl::StrJoin(app_.remaining(true), " ")));
    } catch (const CLI::ParseError& error) {
      return absl::InvalidArgumentError(error.what());
    }
    if (app_.got_subcommand("run")) return FinishRun();
    if (app_.got_subcommand("serve")) return FinishServe();
    if (app_.got_subcommand("worker")) return FinishWorker();
    if (app_.got_subcommand("status")) return status_;
    if (app_.got_subcommand("pull")) return pull_;
    if (app_.got_subcommand("list")) return list_;
    if (app_.got_subcommand("convert")) return convert_;
    if (app_.got_subcommand("tokenize")) return tokenize_;
    if (app_.got_subcommand("bench")) {
      return BenchCommand{SplitDevices(bench_devices_)};
    }
    return PrintCommand{app_.help()};
  }

 private:
  void AddRun() {
    CLI::App& app =
        *app_.add_subcommand("run", "Chat with a model in the terminal");
    app.add_option("MODEL", run_first_word_, kModelHelp)->type_name("");
    app.add_option("PROMPT", run_second_word_, "Answer this, and exit")
        ->type_name("");
    AddFlag(app, "-m,--model", "MODEL", run_.model, "The same as MODEL");
    AddFlag(app, "-p,--prompt", "TEXT", run_.prompt, "The same as PROMPT");
    AddFlag(app, "--system", "TEXT", run_.system, "A system message");
    AddFlag(app, "--server", "ADDR", run_.server, kServerHelp);
    run_answer_.AddTo(app, "Answers");
    run_plan_.AddTo(app);
    app.footer(
        "Without MODEL, it uses a running server, or else a small default "
        "model.\nPiped input is added to PROMPT.");
  }

  void AddServe() {
    CLI::App& app =
        *app_.add_subcommand("serve", "Serve a model over HTTP and gRPC");
    app.add_option("MODEL", serve_word_, kModelHelp)->type_name("");
    AddFlag(app, "-m,--model", "MODEL", serve_.model, "The same as MODEL");
    AddFlag(app, "-a,--alias", "NAME", serve_.alias,
            "The model's name in the API");
    AddFlag(app, "--host", "HOST", serve_.host,
            "The address to listen on (127.0.0.1)");
    const CLI::Range ports(0, 65535);
    AddFlag(app, "--port", "N", serve_.port, "For HTTP; 0 is a free one (8080)")
        ->check(ports);
    AddFlag(app, "--grpc-port", "N", serve_.grpc_port, "For gRPC (a free one)")
        ->check(ports);
    serve_plan_.AddTo(app);
    AddHostFlags(app);
    serve_answer_.AddTo(app, "Defaults for requests");
    app.footer(
        "llama-server's flags that do not apply, such as --mlock, are dropped "
        "with a notice.");
  }

  void AddHostFlags(CLI::App& app) {
    constexpr char kGroup[] = "Other hosts";
    constexpr int kMaxHosts = 64;
    CLI::Option* listen =
        AddFlag(app, "--listen-workers", "ADDR", roster_.listen,
                "Where `motley worker` joins, such as 0.0.0.0:7070")
            ->group(kGroup);
    AddFlag(app, "--expect-workers", "N", roster_.expected,
            "How many of those to wait for (1)")
        ->check(CLI::Range(1, kMaxHosts))
        ->group(kGroup);
    AddTokenFlags(app, kGroup, roster_.token);
    CLI::Option* certificate =
        AddFlag(app, "--tls-cert", "FILE", roster_.certificate,
                "Use TLS with them; HTTP and gRPC clients still have none")
            ->group(kGroup);
    CLI::Option* key =
        AddFlag(app, "--tls-key", "FILE", roster_.key, "Its key");
    certificate->needs(key->group(kGroup)->needs(certificate));
    for (CLI::Option* option : app.get_options()) {
      if (option == listen || option->get_group() != kGroup) continue;
      option->needs(listen);
    }
  }

  void AddWorker() {
    CLI::App& app = *app_.add_subcommand(
        "worker", "Lend this machine to a server on another");
    AgentOptions& agent = worker_.agent;
    AddFlag(app, "--join", "ADDR", agent.join, "The server's --listen-workers")
        ->required();
    AddTokenFlags(app, "Options", agent.token);
    AddFlag(app, "--tls-ca", "FILE", agent.authority,
            "Use TLS: the server's certificate, or its signer's");
    AddFlag(app, "--name", "NAME", agent.name,
            "What the server calls this machine (its host name)");
    AddFlag(app, "--devices", "LIST", worker_devices_,
            "Lend only these, such as cuda:1,cpu");
    AddFlag(app, "-t,--threads", "N", agent.threads,
            "Threads of each CPU worker; -1 is automatic");
    AddFlag(app, "--store", "DIR", agent.store,
            "Keeps shares of models (~/.local/share/motley/shares)");
    AddFlag(app, "--listen", "ADDR", agent.listen,
            "Where other hosts reach this one, if need be (a free port)");
  }

  void AddStatus() {
    CLI::App& app = *app_.add_subcommand(
        "status", "Show a server's model, workers and load");
    AddFlag(app, "--server", "ADDR", status_.server, kServerHelp);
    app.add_flag("--json", status_.json, "Print JSON");
  }

  void AddPull() {
    CLI::App& app =
        *app_.add_subcommand("pull", "Download a model, and print its path");
    app.add_option("MODEL", pull_.model,
                   "OWNER/NAME[:QUANT] on Hugging Face, or Ollama's "
                   "NAME[:TAG]; the default model if left out")
        ->type_name("");
  }

  void AddList() {
    app_.add_subcommand("list",
                        "Show the models in motley's store and Ollama's")
        ->add_flag("--json", list_.json, "Print JSON");
  }

  void AddConvert() {
    CLI::App& app = *app_.add_subcommand(
        "convert", "Turn a safetensors checkpoint into a GGUF file");
    app.add_option("DIRECTORY", convert_.directory,
                   "Holds config.json, the tokenizer and the weights")
        ->type_name("")
        ->required();
    AddFlag(app, "-o,--output", "FILE", convert_.output,
            "Where to write (DIRECTORY/NAME-TYPE.gguf)");
    AddFlag(app, "--type", "TYPE", convert_.type,
            "f32, f16, bf16, q8_0 or q4_k_m (q8_0)");
    AddFlag(app, "--name", "NAME", convert_.name,
            "The model's name (that of DIRECTORY)");
  }

  void AddTokenize() {
    CLI::App& app = *app_.add_subcommand(
        "tokenize", "Print the token ids of standard input, without BOS");
    app.add_option("MODEL,-m,--model", tokenize_.model, kModelHelp)
        ->type_name("")
        ->required();
    app.add_flag("--no-special", tokenize_.no_special,
                 "Treat the spelling of a control token as text");
  }

  void AddBench() {
    CLI::App& app =
        *app_.add_subcommand("bench", "Measure the kernels on each card");
    app.add_flag("--kernels")
        ->description("Print each kernel's rate beside the card's ceiling")
        ->required();
    AddFlag(app, "--devices", "LIST", bench_devices_,
            "Only these cards, such as cuda:0,cuda:1");
  }

  absl::StatusOr<Command> FinishRun() {
    // Each bare word fills the first of MODEL and PROMPT that is still open.
    for (const auto& word : {run_first_word_, run_second_word_}) {
      if (!word) continue;
      if (run_.model.empty()) {
        run_.model = *word;
      } else if (!run_.prompt) {
        run_.prompt = word;
      } else {
        return absl::InvalidArgumentError(
            "There is more than one prompt. Put its words in quotes.");
      }
    }
    if (run_plan_.given()) {
      ASSIGN_OR_RETURN(run_.plan, run_plan_.Finish());
    }
    run_.request = run_answer_.Finish();
    return run_;
  }

  absl::StatusOr<Command> FinishServe() {
    if (serve_.model.empty() == serve_word_.empty()) {
      return absl::InvalidArgumentError(
          "Name one model, as in `motley serve model.gguf`.");
    }
    if (serve_.model.empty()) serve_.model = serve_word_;
    ASSIGN_OR_RETURN(serve_.plan, serve_plan_.Finish());
    serve_.request = serve_answer_.Finish();
    if (app_.get_subcommand("serve")->count("--listen-workers") > 0) {
      serve_.hosts = roster_;
    }
    return serve_;
  }

  Command FinishWorker() {
    AgentOptions& agent = worker_.agent;
    agent.devices = SplitDevices(worker_devices_);
    if (agent.threads == -1 || agent.threads == 0) agent.threads.reset();
    return worker_;
  }

  RunCommand run_;
  std::optional<std::string> run_first_word_;
  std::optional<std::string> run_second_word_;
  PlanFlags run_plan_;
  AnswerFlags run_answer_;
  ServeCommand serve_;
  std::string serve_word_;
  PlanFlags serve_plan_;
  AnswerFlags serve_answer_;
  RosterOptions roster_;
  WorkerCommand worker_;
  std::string worker_devices_;
  StatusCommand status_;
  PullCommand pull_;
  ListCommand list_;
  ConvertCommand convert_;
  TokenizeCommand tokenize_;
  std::string bench_devices_;
  CLI::App app_{"Runs a large language model on the hardware that you have.",
                "motley"};
};

}  // namespace

absl::StatusOr<CommandLine> ParseCommandLine(
    std::vector<std::string> arguments) {
  CommandLine line;
  if (!arguments.empty() &&
      (arguments[0] == "serve" || arguments[0] == "run")) {
    ASSIGN_OR_RETURN(TranslatedFlags flags, TranslateLlamaFlags(arguments));
    arguments = std::move(flags.arguments);
    line.notices = std::move(flags.notices);
  }
  ASSIGN_OR_RETURN(line.command, Parser().Parse(std::move(arguments)));
  return line;
}

}  // namespace motley
