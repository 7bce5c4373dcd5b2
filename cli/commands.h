// The subcommands of `motley`: what each is told, and the function that runs
// it. Each has a source file of its own name. Results go to standard output,
// and everything else to standard error.

#ifndef MOTLEY_CLI_COMMANDS_H_
#define MOTLEY_CLI_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "cli/access_options.h"
#include "coordinator/api/pool_limits.h"
#include "coordinator/api/pooling.h"
#include "coordinator/hosts/host_options.h"
#include "coordinator/planner/plan_options.h"
#include "topology/sources.h"

namespace motley {

// Only those that the user gave.
struct RequestFlags {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<int> penalty_window;
  std::optional<float> repeat_penalty;
  std::optional<float> frequency_penalty;
  std::optional<float> presence_penalty;
  std::optional<int64_t> seed;
  std::optional<int> max_tokens;
  std::optional<bool> thinking;
  // Only `serve` has these.
  std::optional<int> reasoning_budget;
  bool thoughts_in_text = false;
  std::string template_variables;
};

struct ServeCommand {
  std::string model;   // Empty serves the stores.
  bool pulls = false;  // -hf: the model is pulled if it is not here.
  std::string alias;
  std::string host = "127.0.0.1";
  int port = 8080;
  int grpc_port = 0;
  AccessOptions access;
  PlanOptions plan;
  RequestFlags request;
  std::optional<int> request_context;  // Tokens for each of -np, without -c.
  std::string chat_template;           // Jinja, or the name of a format.
  std::string chat_template_file;
  PoolLimits pool;
  std::optional<Pooling> pooling;
  std::optional<RosterOptions> hosts;  // Set by --listen-workers.
};

struct WorkerCommand {
  AgentOptions agent;
};

struct RunCommand {
  std::string model;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  std::vector<std::string> images;  // Paths. They go with the first message.
  std::string server;
  ClientOptions client;
  std::optional<PlanOptions> plan;  // Set if any of its flags was given.
  RequestFlags request;
};

struct PlanCommand {
  std::string model;
  PlanOptions plan;
  // With neither of these, it plans for this machine.
  ImaginedRig rig;
  std::string from;
  bool json = false;
};

struct StatusCommand {
  std::string server;
  ClientOptions client;
  bool json = false;
};

struct TokenizeCommand {
  std::string model;
  bool no_special = false;
};

struct PullCommand {
  std::string model;
};

struct ListCommand {
  bool json = false;
};

struct ConvertCommand {
  std::string directory;
  std::string output;
  std::string type = "q8_0";
  std::string name;
};

struct PerplexityCommand {
  std::string model;
  std::string text_path;  // "-" is standard input.
  int chunks = 0;         // Unless positive, all.
  // The reference's file and cache, where they differ from the model's.
  std::optional<std::string> against;
  std::optional<CacheTypes> against_cache;
  std::optional<int64_t> spool_bytes;
  bool json = false;
  PlanOptions plan;
};

// `bench --kernels`.
struct BenchCommand {
  std::vector<std::string> devices;  // Empty means all cards.
};

struct BenchModelCommand {
  std::string model;
  PlanOptions plan;
  int prompt_tokens = 512;
  int new_tokens = 64;
  std::vector<int> depths;
  std::vector<int> clients;
  int rounds = 3;
  bool json = false;
};

struct TopologyCommand {
  std::optional<std::string> from;
  std::optional<std::string> svg;  // Empty or "-" is the standard output.
  bool json = false;
  bool measure = false;
};

struct DoctorCommand {
  std::optional<std::string> model;
};

// --help and --version.
struct PrintCommand {
  std::string text;
};

using Command = std::variant<PrintCommand, ServeCommand, WorkerCommand,
                             RunCommand, PlanCommand, StatusCommand,
                             TokenizeCommand, PullCommand, ListCommand,
                             ConvertCommand, PerplexityCommand, TopologyCommand,
                             DoctorCommand, BenchCommand, BenchModelCommand>;

absl::Status Execute(const ServeCommand& command);
absl::Status Execute(const WorkerCommand& command);
absl::Status Execute(const RunCommand& command);
absl::Status Execute(const PlanCommand& command);
absl::Status Execute(const StatusCommand& command);
absl::Status Execute(const TokenizeCommand& command);
absl::Status Execute(const PullCommand& command);
absl::Status Execute(const ListCommand& command);
absl::Status Execute(const ConvertCommand& command);
absl::Status Execute(const PerplexityCommand& command);
absl::Status Execute(const TopologyCommand& command);
absl::Status Execute(const DoctorCommand& command);
absl::Status Execute(const BenchCommand& command);
absl::Status Execute(const BenchModelCommand& command);
absl::Status Execute(const PrintCommand& command);

}  // namespace motley

#endif  // MOTLEY_CLI_COMMANDS_H_
