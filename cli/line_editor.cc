#include "cli/line_editor.h"

#include <langinfo.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <cwctype>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "cli/console.h"

namespace motley {
namespace {

constexpr int kHistoryLines = 1000;

// Creates its folder, if it can.
std::string HistoryPath() {
  const char* state = std::getenv("XDG_STATE_HOME");
  const char* home = std::getenv("HOME");
  std::string folder;
  if (state != nullptr && *state == '/') {
    folder = absl::StrCat(state, "/motley");
  } else if (home != nullptr && *home == '/') {
    folder = absl::StrCat(home, "/.local/state/motley");
  } else {
    return "";
  }
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  return folder + "/history";
}

EditLine* NewEditor() {
  // Under the "C" locale, usual in containers, libedit drops all but ASCII.
  std::setlocale(LC_CTYPE, "");
  if (absl::string_view(nl_langinfo(CODESET)) != "UTF-8") {
    std::setlocale(LC_CTYPE, "C.UTF-8");
  }
  // The prompt goes to standard error, so that answers can be redirected.
  return el_init("motley", stdin, stderr, stderr);
}

char* PromptOf(EditLine* editor) {
  void* prompt = nullptr;
  el_get(editor, EL_CLIENTDATA, &prompt);
  return static_cast<std::string*>(prompt)->data();
}

// While this is on, the terminal puts ESC [200~ and ESC [201~ around a paste.
void BracketPastes(bool on) {
  const char* terminal = std::getenv("TERM");
  if (isatty(STDERR_FILENO) == 0 || terminal == nullptr ||
      absl::string_view(terminal) == "dumb") {
    return;
  }
  std::fputs(on ? "\x1B[?2004h" : "\x1B[?2004l", stderr);
}

// Makes each CR, LF or pair of them one LF, and drops control characters but
// tabs. A pair can come in either order, since libedit has the terminal swap
// the two.
std::wstring CleanPaste(std::wstring_view pasted) {
  std::wstring text;
  for (size_t i = 0; i < pasted.size(); ++i) {
    const wchar_t character = pasted[i];
    if (character == L'\r' || character == L'\n') {
      const std::wstring_view pair = pasted.substr(i, 2);
      if (pair == L"\r\n" || pair == L"\n\r") ++i;
      text += L'\n';
    } else if (character == L'\t' || std::iswcntrl(character) == 0) {
      text += character;
    }
  }
  return text;
}

// The editor's command for the start of a paste.
unsigned char InsertPaste(EditLine* editor, wint_t /*key*/) {
  constexpr std::wstring_view kEnd = L"\x1B[201~";
  std::wstring pasted;
  while (!pasted.ends_with(kEnd)) {
    wchar_t character = 0;
    if (el_wgetc(editor, &character) != 1) return CC_EOF;
    pasted += character;
  }
  pasted.resize(pasted.size() - kEnd.size());
  el_winsertstr(editor, CleanPaste(pasted).c_str());
  return CC_REFRESH;
}

}  // namespace

LineEditor::LineEditor()
    : history_path_(HistoryPath()),
      history_(history_init(), history_end),
      editor_(NewEditor(), el_end) {
  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, kHistoryLines);
  history(history_.get(), &event, H_SETUNIQUE, 1);
  history(history_.get(), &event, H_LOAD, history_path_.c_str());

  EditLine* editor = editor_.get();
  el_set(editor, EL_CLIENTDATA, &prompt_);
  el_set(editor, EL_PROMPT, PromptOf);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_SIGNAL, 1);  // Restores the terminal on a signal.
  el_set(editor, EL_HIST, history, history_.get());
  el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_set(editor, EL_BIND, "^I", "ed-insert", nullptr);
  el_wset(editor, EL_ADDFN, L"insert-paste", L"Insert pasted text",
          InsertPaste);
  el_set(editor, EL_BIND, "\\e[200~", "insert-paste", nullptr);
  el_source(editor, nullptr);  // The user's ~/.editrc.
}

LineEditor::~LineEditor() { BracketPastes(false); }

std::optional<std::string> LineEditor::ReadMessage() {
  TakeSignal();
  // It stays on for a paste during the answer, but after Ctrl-Z the shell has
  // turned it off.
  BracketPastes(true);
  std::string message;
  for (prompt_ = "> ";; prompt_ = "  ") {
    int length = 0;
    const char* read = el_gets(editor_.get(), &length);
    if (read == nullptr) {
      Tell("");
      if (TakeSignal()) return "";
      return std::nullopt;
    }
    absl::string_view line = absl::StripTrailingAsciiWhitespace(read);
    if (!line.empty()) Remember(std::string(line));
    if (!absl::ConsumeSuffix(&line, "\\")) return absl::StrCat(message, line);
    absl::StrAppend(&message, line, "\n");
  }
}

void LineEditor::Remember(const std::string& line) {
  HistEvent event;
  // Reading the file again keeps what other sessions have added to it.
  std::error_code ignored;
  if (std::filesystem::exists(history_path_, ignored)) {
    history(history_.get(), &event, H_CLEAR);
    history(history_.get(), &event, H_LOAD, history_path_.c_str());
  }
  history(history_.get(), &event, H_ENTER, line.c_str());
  history(history_.get(), &event, H_SAVE, history_path_.c_str());
}

}  // namespace motley
