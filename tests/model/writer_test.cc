#include "model/gguf/writer.h"

#include <unistd.h>

#include <filesystem>
#include <iterator>
#include <string>
#include <vector>

#include "model/gguf/gguf_file.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class WriterTest : public testing::Test {
 protected:
  WriterTest() { fs::create_directories(folder_); }
  ~WriterTest() override { fs::remove_all(folder_); }

  const std::string folder_ =
      absl::StrCat(testing::TempDir(), "writer-", getpid());
  const std::string path_ = folder_ + "/model.gguf";
  GgufWriter writer_;
};

TEST_F(WriterTest, ValuesAndTensorsReadBack) {
  writer_.SetBool("bool", true);
  writer_.SetUint32("u32", 1);
  writer_.SetUint32("u32", 4'000'000'000);
  writer_.SetInt32("i32", -5);
  writer_.SetFloat("float", 0.25);
  writer_.SetString("string", "你好");
  writer_.SetInt32s("ints", {1, -2});
  writer_.SetFloats("floats", {0.5});
  writer_.SetStrings("strings", {"", "b"});
  const std::vector<float> weights = {1, 2, 3, 4, 5, -6};
  writer_.AddWeights("odd size", TensorType::kF16, {3, 2}, weights);
  writer_.AddTensor("streamed", TensorType::kF32, {2},
                    [](const ByteSink& sink) {
                      RETURN_IF_ERROR(sink("abc"));
                      return sink("defgh");
                    });
  ASSERT_OK(writer_.Write(path_));

  ASSERT_OK_AND_ASSIGN(const GgufFile file, GgufFile::Open(path_));
  const Metadata& metadata = file.metadata();
  EXPECT_EQ(metadata.Int("bool").value(), 1);
  EXPECT_EQ(metadata.Int("u32").value(), 4'000'000'000);
  EXPECT_EQ(metadata.Int("i32").value(), -5);
  EXPECT_EQ(metadata.Float("float").value(), 0.25);
  EXPECT_EQ(metadata.String("string").value(), "你好");
  EXPECT_THAT(metadata.Ints("ints").value(), ElementsAre(1, -2));
  EXPECT_THAT(metadata.Floats("floats").value(), ElementsAre(0.5));
  EXPECT_THAT(metadata.Strings("strings").value(), ElementsAre("", "b"));

  ASSERT_EQ(file.tensors().size(), 2U);
  const GgufTensor& first = file.tensors()[0];
  EXPECT_THAT(first.shape, ElementsAre(3, 2));
  std::vector<float> decoded(6);
  Dequantize(first.type, first.data.data(), decoded);
  EXPECT_EQ(decoded, weights);
  const auto second = file.tensors()[1].data;
  EXPECT_EQ(
      std::string(reinterpret_cast<const char*>(second.data()), second.size()),
      "abcdefgh");
}

TEST_F(WriterTest, AFailureLeavesTheOldFileAndNothingElse) {
  ASSERT_OK(writer_.Write(path_));
  const auto old_bytes = fs::file_size(path_);
  const struct {
    int64_t weights;
    ByteSource source;
    const char* want;
  } kCases[] = {
      {1, [](const ByteSink&) { return absl::AbortedError("gave up"); },
       "gave up"},
      {1, [](const ByteSink& sink) { return sink("ab"); },
       "2 bytes instead of 4"},
      {int64_t{1} << 58, nullptr, "Free some space"},
  };
  for (const auto& c : kCases) {
    GgufWriter writer;
    writer.AddTensor("t", TensorType::kF32, {c.weights}, c.source);
    EXPECT_THAT(MessageOf(writer.Write(path_)), HasSubstr(c.want));
    EXPECT_EQ(fs::file_size(path_), old_bytes);
    EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
  }
}

TEST_F(WriterTest, NamesAPathThatCannotBeWritten) {
  EXPECT_THAT(MessageOf(writer_.Write(folder_)),
              HasSubstr("not a regular file"));
  EXPECT_THAT(MessageOf(writer_.Write(folder_ + "/no/m.gguf")),
              HasSubstr("/no/m.gguf: No such file"));
}

}  // namespace
}  // namespace motley
