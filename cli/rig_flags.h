// Only for command_line.cc, since CLI11 takes long to compile.

#ifndef MOTLEY_CLI_RIG_FLAGS_H_
#define MOTLEY_CLI_RIG_FLAGS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/units.h"
#include "cli/flags.h"
#include "topology/sources.h"

namespace motley {

// The flags that describe hardware other than this machine's.
class RigFlags {
 public:
  void AddTo(CLI::App& app) {
    for (CLI::Option* option : {
             AddFlag(app, "--cards", "LIST", cards_,
                     "Such as p100,p104:x1,rtx3070:x4:gen3 (none)"),
             AddFlag(app, "--cpu", "LIST", cpus_,
                     "One a socket, such as e5-2680v4,e5-2680v4 (desktop)"),
             AddFlag(app, "--ram", "SIZE", ram_, "Such as 64G (32G)"),
             app.add_flag("--nvlink", nvlink_, "Like cards have NVLink"),
             AddFlag(app, "--from", "FILE", from_,
                     "What `motley topology --from` reads"),
         }) {
      option->group("Other hardware");
    }
  }

  const std::string& from() const { return from_; }

  absl::StatusOr<ImaginedRig> Finish() const {
    ImaginedRig rig = {.cards = SplitList(cards_),
                       .cpus = SplitList(cpus_),
                       .nvlink = nvlink_};
    if (!ram_) return rig;
    // Nobody buys RAM by the MiB.
    const bool bare = !ram_->empty() && absl::ascii_isdigit(ram_->back());
    rig.memory_bytes = ParseBytes(bare ? *ram_ + "G" : *ram_);
    if (rig.memory_bytes > 0) return rig;
    return absl::InvalidArgumentError(
        absl::StrCat("--ram is \"", *ram_, "\". Pass a size such as 64G."));
  }

 private:
  std::string cards_;
  std::string cpus_;
  std::optional<std::string> ram_;
  bool nvlink_ = false;
  std::string from_;
};

}  // namespace motley

#endif  // MOTLEY_CLI_RIG_FLAGS_H_
