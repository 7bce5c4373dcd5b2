#include "model/hub/safetensors.h"

#include <random>
#include <string>

#include "absl/strings/str_replace.h"
#include "tests/support/status_matchers.h"

namespace motley::hub {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr char kHeader[] =
    R"({"__metadata__":{"format":"pt"},)"
    R"("a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]},)"
    R"("b":{"dtype":"I64","shape":[],"data_offsets":[12,20]}}  )";

std::string FileWith(const std::string& header) {
  const uint64_t bytes = header.size();
  return std::string(reinterpret_cast<const char*>(&bytes), sizeof(bytes)) +
         header + std::string(20, 'x');
}

std::string Edited(absl::string_view from, absl::string_view to) {
  return FileWith(absl::StrReplaceAll(kHeader, {{from, to}}));
}

TEST(SafetensorsTest, FindsEachTensor) {
  const std::string file = FileWith(kHeader);
  ASSERT_OK_AND_ASSIGN(const SafeTensors tensors, ParseSafetensors(file, "f"));
  ASSERT_EQ(tensors.size(), 2U);
  const SafeTensor& a = tensors.at("a");
  EXPECT_EQ(a.type, TensorType::kBF16);
  EXPECT_THAT(a.shape, ElementsAre(2, 3));
  EXPECT_EQ(static_cast<const void*>(a.data.data()), &file[file.size() - 20]);
  EXPECT_EQ(a.data.size(), 12U);
  EXPECT_EQ(tensors.at("b").type, std::nullopt);
}

TEST(SafetensorsTest, NamesTheFileAndTheDamage) {
  const struct {
    std::string file;
    const char* want;
  } kCases[] = {
      {"", "empty"},
      {"<html>Sign in</html>", "not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {FileWith(kHeader).substr(0, 30), "header is cut off"},
      {Edited("}}", "}"), "not valid JSON"},
      {Edited("[]", std::string(100, '[')), "nests"},
      {Edited("[2,3]", "[1e999]"), "too large"},
      {Edited("\"BF16\"", "16"), "no type"},
      {Edited("[2,3]", "null"), "no shape"},
      {Edited("[2,3]", "[-2,-3]"), "impossible shape"},
      {Edited("[2,3]", "[4294967296,4294967296]"), "impossible shape"},
      {Edited("[2,3]", "[2,4]"), "does not match its shape"},
      {Edited("[0,12]", "[0]"), "no offsets"},
      {Edited("[12,20]", "[20,12]"), "impossible offsets"},
      {Edited("[12,20]", "[12,18446744073709551615]"), "impossible offsets"},
      {Edited("[12,20]", "[13,21]"), "\"b\" is cut off"},
      {Edited("[12,20]", "[11,19]"), "overlap"},
  };
  for (const auto& c : kCases) {
    EXPECT_THAT(MessageOf(ParseSafetensors(c.file, "m.safetensors")),
                AllOf(StartsWith("m.safetensors"), HasSubstr(c.want)));
  }
}

TEST(SafetensorsTest, RandomDamageNeverGivesATensorOutsideTheFile) {
  constexpr absl::string_view kLikely = "0123456789-,[]{}\"e";
  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string file = FileWith(kHeader);
    file[random() % file.size()] = static_cast<char>(random());
    file[random() % file.size()] = kLikely[random() % kLikely.size()];
    if (i % 8 == 0) file.resize(random() % file.size());
    const auto tensors = ParseSafetensors(file, "f");
    if (!tensors.ok()) continue;
    ++accepted;
    const auto* begin = reinterpret_cast<const std::byte*>(file.data());
    for (const auto& [name, tensor] : *tensors) {
      ASSERT_TRUE(tensor.data.begin() > begin &&
                  tensor.data.end() <= begin + file.size())
          << i;
    }
  }
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace motley::hub
