#include "cli/command_line.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "cli/access_flags.h"
#include "cli/answer_flags.h"
#include "cli/bench_flags.h"
#include "cli/completion.h"
#include "cli/flags.h"
#include "cli/llama_flags.h"
#include "cli/plan_flags.h"
#include "cli/rig_flags.h"
#include "cli/serve_flags.h"

namespace motley {
namespace {

constexpr char kModelHelp[] =
    "A GGUF file, OWNER/NAME[:QUANT] on Hugging Face, or Ollama's NAME[:TAG]";
constexpr char kServerHelp[] =
    "The gRPC address of a server, in place of a local one";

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
  explicit Parser(std::vector<std::string>& notices) : notices_(notices) {
    app_.set_version_flag("--version", "motley " MOTLEY_VERSION,
                          "Print the version and exit");
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(27);
    AddRun();
    AddServe();
    AddPlan();
    AddWorker();
    AddStatus();
    AddPull();
    AddList();
    AddConvert();
    AddTokenize();
    AddPerplexity();
    AddTopology();
    AddDoctor();
    AddBench();
    // Last, or the subcommands would inherit it.
    app_.footer("`motley SUBCOMMAND --help` lists a subcommand's flags.");
  }

  absl::StatusOr<Command> Parse(std::vector<std::string> arguments) {
    if (!arguments.empty() && arguments[0] == "--complete") {
      return PrintCommand{
          CompletionsOf(app_, arguments.size() > 1 ? arguments[1] : "")};
    }
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    try {
      app_.parse(arguments);
    } catch (const CLI::CallForVersion& version) {
      return PrintCommand{absl::StrCat(version.what(), "\n")};
    } catch (const CLI::CallForHelp&) {
      return PrintCommand{app_.help()};
    } catch (const CLI::ExtrasError&) {
      std::vector<std::string> extras = app_.remaining(true);
      MaskKeys(extras);
      return absl::InvalidArgumentError(
          absl::StrCat("Not understood: ", absl::StrJoin(extras, " ")));
    } catch (const CLI::ParseError& error) {
      return absl::InvalidArgumentError(error.what());
    }
    if (app_.got_subcommand("run")) return FinishRun();
    if (app_.got_subcommand("serve")) return FinishServe();
    if (app_.got_subcommand("plan")) return FinishPlan();
    if (app_.got_subcommand("worker")) return FinishWorker();
    if (app_.got_subcommand("status")) return FinishStatus();
    if (app_.got_subcommand("pull")) return pull_;
    if (app_.got_subcommand("list")) return list_;
    if (app_.got_subcommand("convert")) return convert_;
    if (app_.got_subcommand("tokenize")) return tokenize_;
    if (app_.got_subcommand("perplexity")) return FinishPerplexity();
    if (app_.got_subcommand("topology")) return FinishTopology();
    if (app_.got_subcommand("doctor")) return doctor_;
    if (app_.got_subcommand("bench")) return bench_.Finish(notices_);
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
    app.add_option("--image", run_.images,
                   "Show the model this PNG, JPEG or WebP; may be repeated")
        ->option_text("FILE")
        ->allow_extra_args(false);
    AddFlag(app, "--server", "ADDR", run_.server, kServerHelp);
    run_client_.AddTo(app);
    run_answer_.AddTo(app, "Answers");
    run_plan_.AddTo(app);
    app.footer(
        "Without MODEL, it uses a running server, or else a small default "
        "model.\nPiped input is added to PROMPT.");
  }

  void AddServe() {
    CLI::App& app = *app_.add_subcommand(
        "serve", "Serve a model, or all that are stored, over HTTP and gRPC");
    serve_models_.AddModelTo(app, kModelHelp);
    AddFlag(app, "-a,--alias", "NAME", serve_.alias,
            "The model's name in the API");
    AddFlag(app, "--host", "HOST", serve_.host,
            "The address to listen on (127.0.0.1)");
    const CLI::Range ports(0, 65535);
    AddFlag(app, "--port", "N", serve_.port, "For HTTP; 0 is a free one (8080)")
        ->check(ports);
    AddFlag(app, "--grpc-port", "N", serve_.grpc_port, "For gRPC (a free one)")
        ->check(ports);
    AddFlag(app, "--pooling", "TYPE", pooling_,
            "Of embeddings: last, mean or cls (the model's, or last)")
        ->check(CLI::IsMember({"last", "mean", "cls"}));
    serve_access_.AddTo(app);
    serve_plan_.AddTo(app);
    AddHostFlags(app);
    serve_answer_.AddTo(app, "Defaults for requests");
    serve_models_.AddRestTo(app);
    app.footer(
        "llama-server's flags that do not apply, such as --mlock, are dropped "
        "with a notice.\nIts LLAMA_ARG_ variables are read, and so are "
        "Ollama's; flags come first.");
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
                "Use TLS with them; for clients, see --ssl-cert-file")
            ->group(kGroup);
    CLI::Option* key =
        AddFlag(app, "--tls-key", "FILE", roster_.key, "Its key");
    certificate->needs(key->group(kGroup)->needs(certificate));
    for (CLI::Option* option : app.get_options()) {
      if (option == listen || option->get_group() != kGroup) continue;
      option->needs(listen);
    }
  }

  void AddPlan() {
    CLI::App& app = *app_.add_subcommand(
        "plan", "Show where a model would go, and how fast it would be");
    app.add_option("MODEL,-m,--model", plan_.model, kModelHelp)
        ->type_name("")
        ->required();
    app.add_flag("--json", plan_.json, "Print JSON");
    plan_rig_.AddTo(app);
    plan_plan_.AddTo(app);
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
    status_client_.AddTo(app);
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

  void AddPerplexity() {
    CLI::App& app = *app_.add_subcommand(
        "perplexity", "Measure how well a model predicts a text");
    app.add_option("MODEL,-m,--model", perplexity_.model, kModelHelp)
        ->type_name("")
        ->required();
    AddFlag(app, "-f,--file", "FILE", perplexity_.text_path,
            "The text; - is standard input")
        ->required();
    AddFlag(app, "--chunks", "N", perplexity_.chunks,
            "Score only the first N chunks (all)");
    AddFlag(app, "--against", "MODEL", perplexity_.against,
            "Also give the KL divergence from this file");
    AddFlag(app, "--against-cache", "TYPE", against_cache_,
            "Or from a run with this -ctk and -ctv, such as f16");
    AddFlag(app, "--spool", "SIZE", spool_,
            "Disk for that run's logits (16G, or half of what is free)");
    app.add_flag("--json", perplexity_.json, "Print JSON");
    perplexity_plan_.AddTo(app);
    app.footer(
        "Here -c is the length of a chunk (512), whose second half is scored.");
  }

  void AddTopology() {
    CLI::App& app = *app_.add_subcommand(
        "topology", "Show the cards and CPUs, and the links between them");
    CLI::Option* from =
        AddFlag(app, "--from", "FILE", topology_.from,
                "Read hwloc's XML, `nvidia-smi topo -m` or --json; - is stdin");
    app.add_flag("--measure", topology_.measure,
                 "Time memory, compute and links, and keep that for planning")
        ->excludes(from);
    app.add_flag("--json", topology_.json, "Print JSON");
    AddFlag(app, "--svg", "[FILE]", svg_path_, "Draw it, to FILE or to stdout")
        ->expected(0, 1);
  }

  void AddDoctor() {
    app_.add_subcommand("doctor",
                        "Name what is wrong with this machine, and the remedy")
        ->add_option("MODEL,-m,--model", doctor_.model,
                     "Also check this model's files for damage")
        ->type_name("");
  }

  void AddBench() {
    bench_.AddTo(*app_.add_subcommand("bench", "Measure a model's speed here"),
                 kModelHelp);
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
      ASSIGN_OR_RETURN(run_.plan, run_plan_.Finish(notices_));
    }
    run_.request = run_answer_.Finish();
    ASSIGN_OR_RETURN(run_.client, run_client_.Finish());
    return run_;
  }

  absl::StatusOr<Command> FinishStatus() {
    ASSIGN_OR_RETURN(status_.client, status_client_.Finish());
    return status_;
  }

  absl::StatusOr<Command> FinishServe() {
    ASSIGN_OR_RETURN(serve_.plan, serve_plan_.Finish(notices_));
    serve_.request = serve_answer_.Finish();
    ASSIGN_OR_RETURN(serve_.access, serve_access_.Finish());
    if (pooling_ == "last") serve_.pooling = Pooling::kLast;
    if (pooling_ == "mean") serve_.pooling = Pooling::kMean;
    if (pooling_ == "cls") serve_.pooling = Pooling::kCls;
    if (app_.get_subcommand("serve")->count("--listen-workers") > 0) {
      serve_.hosts = roster_;
    }
    RETURN_IF_ERROR(serve_models_.Finish());
    return serve_;
  }

  absl::StatusOr<Command> FinishPerplexity() {
    ASSIGN_OR_RETURN(perplexity_.plan, perplexity_plan_.Finish(notices_));
    if (against_cache_) {
      ASSIGN_OR_RETURN(
          const TensorType type,
          ParseCacheType("--against-cache", *against_cache_, notices_));
      perplexity_.against_cache = CacheTypes{type, type};
    }
    if (spool_) {
      perplexity_.spool_bytes = ParseBytes(*spool_);
      if (!perplexity_.spool_bytes) {
        return absl::InvalidArgumentError(absl::StrCat(
            "--spool is \"", *spool_, "\". Pass a size such as 512M or 8G."));
      }
    }
    return perplexity_;
  }

  absl::StatusOr<Command> FinishTopology() {
    if (app_.get_subcommand("topology")->count("--svg") == 0) return topology_;
    if (topology_.json && (svg_path_.empty() || svg_path_ == "-")) {
      return absl::InvalidArgumentError(
          "--json and --svg cannot both print. Give --svg a file's name.");
    }
    topology_.svg = svg_path_;
    return topology_;
  }

  absl::StatusOr<Command> FinishPlan() {
    ASSIGN_OR_RETURN(plan_.plan, plan_plan_.Finish(notices_));
    ASSIGN_OR_RETURN(plan_.rig, plan_rig_.Finish());
    plan_.from = plan_rig_.from();
    return plan_;
  }

  Command FinishWorker() {
    AgentOptions& agent = worker_.agent;
    agent.devices = SplitList(worker_devices_);
    if (agent.threads == -1 || agent.threads == 0) agent.threads.reset();
    return worker_;
  }

  std::vector<std::string>& notices_;
  RunCommand run_;
  std::optional<std::string> run_first_word_;
  std::optional<std::string> run_second_word_;
  PlanFlags run_plan_;
  AnswerFlags run_answer_;
  ClientFlags run_client_;
  ServeCommand serve_;
  ServeFlags serve_models_{serve_};
  PlanFlags serve_plan_;
  AnswerFlags serve_answer_;
  AccessFlags serve_access_;
  std::string pooling_;
  RosterOptions roster_;
  PlanCommand plan_;
  PlanFlags plan_plan_;
  RigFlags plan_rig_;
  WorkerCommand worker_;
  std::string worker_devices_;
  StatusCommand status_;
  ClientFlags status_client_;
  PullCommand pull_;
  ListCommand list_;
  TopologyCommand topology_;
  std::string svg_path_;
  DoctorCommand doctor_;
  ConvertCommand convert_;
  TokenizeCommand tokenize_;
  PerplexityCommand perplexity_;
  PlanFlags perplexity_plan_;
  std::optional<std::string> against_cache_;
  std::optional<std::string> spool_;
  BenchFlags bench_;
  CLI::App app_{"Runs a large language model on the hardware that you have.",
                "motley"};
};

absl::StatusOr<CommandLine> ParseArguments(std::vector<std::string> arguments) {
  CommandLine line;
  if (!arguments.empty() &&
      (arguments[0] == "serve" || arguments[0] == "plan" ||
       arguments[0] == "run" || arguments[0] == "perplexity" ||
       arguments[0] == "bench")) {
    ASSIGN_OR_RETURN(TranslatedFlags flags, TranslateLlamaFlags(arguments));
    arguments = std::move(flags.arguments);
    line.notices = std::move(flags.notices);
  }
  ASSIGN_OR_RETURN(line.command,
                   Parser(line.notices).Parse(std::move(arguments)));
  return line;
}

absl::StatusOr<CommandLine> ParseServe(
    const std::vector<std::string>& arguments, const Variables& variables) {
  // A wrong variable must not keep anyone from the help.
  absl::StatusOr<CommandLine> line = ParseArguments(arguments);
  if (line.ok() && std::holds_alternative<PrintCommand>(line->command)) {
    return line;
  }
  std::vector<std::string> notices;
  ASSIGN_OR_RETURN(const std::vector<VariableFlags> settings,
                   TranslateVariables(variables, arguments, notices));
  const auto parse_without = [&](const VariableFlags* left_out) {
    std::vector<std::string> all = {arguments[0]};
    for (const VariableFlags& setting : settings) {
      if (&setting == left_out) continue;
      all.insert(all.end(), setting.arguments.begin(), setting.arguments.end());
    }
    all.insert(all.end(), arguments.begin() + 1, arguments.end());
    return ParseArguments(std::move(all));
  };
  if (!settings.empty()) line = parse_without(nullptr);
  if (line.ok()) {
    line->notices.insert(line->notices.begin(), notices.begin(), notices.end());
    return line;
  }
  // The error names a flag, which the user may never have typed.
  for (const VariableFlags& setting : settings) {
    if (parse_without(&setting).status() == line.status()) continue;
    return WithContext(line.status(), setting.name);
  }
  return line;
}

}  // namespace

absl::StatusOr<CommandLine> ParseCommandLine(
    const std::vector<std::string>& arguments, const Variables& variables) {
  const bool serves = !arguments.empty() && arguments[0] == "serve";
  absl::StatusOr<CommandLine> line =
      serves ? ParseServe(arguments, variables) : ParseArguments(arguments);
  if (line.ok()) return line;
  const absl::string_view advice = AdviceOn(arguments);
  if (advice.empty()) return line;
  return absl::InvalidArgumentError(
      absl::StrCat(line.status().message(), "\n", advice));
}

}  // namespace motley
