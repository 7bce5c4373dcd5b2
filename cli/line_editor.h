#ifndef MOTLEY_CLI_LINE_EDITOR_H_
#define MOTLEY_CLI_LINE_EDITOR_H_

#include <histedit.h>

#include <memory>
#include <optional>
#include <string>

namespace motley {

// Reads messages from the terminal, with editing and a history that is kept in
// $XDG_STATE_HOME/motley/history. The terminal is taken to speak UTF-8. There
// may be only one editor at a time.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  // A line that ends in a backslash goes on in the next, and pasted text keeps
  // its line breaks and tabs. Returns nothing at the end of input, and an empty
  // message after a signal that CatchSignals() took.
  std::optional<std::string> ReadMessage();

 private:
  void Remember(const std::string& line);

  const std::string history_path_;  // Empty if the user has no home.
  const std::unique_ptr<History, decltype(&history_end)> history_;
  const std::unique_ptr<EditLine, decltype(&el_end)> editor_;
  std::string prompt_;
};

}  // namespace motley

#endif  // MOTLEY_CLI_LINE_EDITOR_H_
