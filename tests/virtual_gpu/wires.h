#ifndef MOTLEY_TESTS_VIRTUAL_GPU_WIRES_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_WIRES_H_

#include <optional>
#include <span>
#include <string>

namespace motley::virtual_gpu {

// One end of wires between processes, one for each direction of each pair. They
// buffer nothing: a write ends only when the other end has read it all. A dead
// peer goes unnoticed. Nothing is left behind when the processes end.
class Wires {
 public:
  static constexpr int kMaxEnds = 16;

  // Returns a name for Open(), which is good while this process lives.
  static std::string Create();
  static std::optional<Wires> Open(const char* name, int own);

  void Write(int to, const char* label, std::span<const float> values) const;
  // Faults unless the writer gave the same label and as many values.
  void Read(int from, const char* label, std::span<float> values) const;

 private:
  struct Wire;

  Wires(Wire* wires, int own) : wires_(wires), own_(own) {}

  Wire* wires_;  // [kMaxEnds, kMaxEnds], by writer and reader.
  int own_;
};

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_WIRES_H_
