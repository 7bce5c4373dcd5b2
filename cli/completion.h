// `motley --complete [SUBCOMMAND]`, which the scripts in completion/ call. They
// hold no list of their own, so they cannot drift from the flags.
//
// Only for command_line.cc, since CLI11 takes long to compile.

#ifndef MOTLEY_CLI_COMPLETION_H_
#define MOTLEY_CLI_COMPLETION_H_

#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/str_cat.h"

namespace motley {

// A line for each word that may follow `subcommand`, or `motley` itself if that
// is empty: the word, a tab, and its help. Nothing for an unknown subcommand.
inline std::string CompletionsOf(const CLI::App& app,
                                 const std::string& subcommand) {
  std::string lines;
  for (const CLI::App* each : app.get_subcommands({})) {
    if (subcommand.empty()) {
      absl::StrAppend(&lines, each->get_name(), "\t", each->get_description(),
                      "\n");
    } else if (each->get_name() == subcommand) {
      return CompletionsOf(*each, "");
    }
  }
  if (!subcommand.empty()) return "";
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group().empty()) continue;  // It is hidden.
    for (const std::string& name : option->get_lnames()) {
      absl::StrAppend(&lines, "--", name, "\t", option->get_description(),
                      "\n");
    }
  }
  return lines;
}

}  // namespace motley

#endif  // MOTLEY_CLI_COMPLETION_H_
