// Renders templates for tests/e2e/test_jinja.py. It reads a template and its
// variables as JSON, and writes "ok" or "error" and then the text, for as long
// as there is input. Each of these is framed as its length, a line break and
// its bytes.

#include <cstddef>
#include <iostream>
#include <string>

#include "absl/strings/string_view.h"
#include "tests/chat/render_json.h"

namespace {

bool ReadFrame(std::string& bytes) {
  size_t length = 0;
  if (!(std::cin >> length).ignore()) return false;
  bytes.resize(length);
  return std::cin.read(bytes.data(), static_cast<std::streamsize>(length))
      .good();
}

void WriteFrame(absl::string_view bytes) {
  std::cout << bytes.size() << '\n' << bytes;
}

}  // namespace

int main() {
  std::string source;
  std::string variables;
  while (ReadFrame(source) && ReadFrame(variables)) {
    const auto prompt = motley::RenderJson(source, variables);
    WriteFrame(prompt.ok() ? "ok" : "error");
    WriteFrame(prompt.ok() ? prompt->bytes : prompt.status().message());
  }
  return 0;
}
