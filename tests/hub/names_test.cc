#include "model/hub/names.h"

#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "tests/support/status_matchers.h"

namespace motley::hub {
namespace {

using ::testing::HasSubstr;

TEST(ModelNameTest, AcceptsWhatPeopleTypeAndPaste) {
  const struct {
    const char *text, *repository, *quant;
  } kCases[] = {
      {"Qwen/Qwen3.5-0.8B", "Qwen/Qwen3.5-0.8B", ""},
      {"a/b:q4_k_m", "a/b", "Q4_K_M"},
      {"a/b:latest", "a/b", ""},
      {"hf.co/a/b:UD-Q4_K_XL", "a/b", "UD-Q4_K_XL"},
      {" https://huggingface.co/a/b/\r\n", "a/b", ""},
      {"https://huggingface.co/a/b/tree/main", "a/b", ""},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.text);
    ASSERT_OK_AND_ASSIGN(const ModelName name, ParseModelName(c.text));
    EXPECT_EQ(name.repository, c.repository);
    EXPECT_EQ(name.quant, c.quant);
  }
}

TEST(ModelNameTest, RefusesTheRest) {
  for (const char* text : {"", "a", "a/", "/a/b", "a/b/c", "../b", "a/..",
                           "a/b:", "a/b:..", "a/b:c/d", "a/b:c:d", "a/b?x",
                           "a/%2e", "a b/c", "https://example.com/a/b"}) {
    EXPECT_THAT(MessageOf(ParseModelName(text)), HasSubstr("OWNER/NAME"))
        << text;
  }
}

TEST(ModelNameTest, NoNameOrFileLeadsOutOfItsFolder) {
  const char* const kPieces[] = {"a", "Q4_0", ".",  "..",
                                 "/", ":",    "\\", "-00001-of-00001"};
  const auto is_plain = [](const std::string& path) {
    return std::filesystem::path(path).lexically_normal() == path &&
           path[0] != '/' && path[0] != '.';
  };
  std::mt19937 random(1);
  for (int i = 0; i < 20000; ++i) {
    std::string text;
    for (auto n = random() % 7; n > 0; --n)
      text += kPieces[random() % std::size(kPieces)];
    if (const auto name = ParseModelName(text); name.ok()) {
      ASSERT_TRUE(is_plain(name->repository + "/" + name->quant)) << text;
    }
    for (const GgufChoice& choice : GgufChoices({text + ".gguf"})) {
      ASSERT_TRUE(ParseModelName("a/b:" + choice.quant).ok()) << text;
    }
  }
}

TEST(GgufChoicesTest, GroupsFilesByQuantWithTheBestDefaultFirst) {
  const struct {
    const char* name;
    std::vector<std::string> paths;
    const char* want;
  } kCases[] = {
      {"order of preference",
       {"m-Q2_K.gguf", "m-BF16.gguf", "m-Q8_0.gguf", "m-Q4_K_M.gguf"},
       "Q4_K_M=m-Q4_K_M.gguf Q8_0=m-Q8_0.gguf BF16=m-BF16.gguf "
       "Q2_K=m-Q2_K.gguf"},
      {"any case and separator",
       {"m.q6_k.GGUF", "m_q4_0.gguf", "m-fp16.gguf"},
       "Q4_0=m_q4_0.gguf Q6_K=m.q6_k.GGUF FP16=m-fp16.gguf"},
      {"one quant inside another's name",
       {"m-IQ4_XS.gguf", "m-UD-Q4_K_M.gguf", "m-f16-Q5_K_M.gguf"},
       "UD-Q4_K_M=m-UD-Q4_K_M.gguf Q5_K_M=m-f16-Q5_K_M.gguf "
       "IQ4_XS=m-IQ4_XS.gguf"},
      {"parts in a folder that names the quant",
       {"Q8_0/m-00002-of-00002.gguf", "Q8_0/m-00001-of-00002.gguf"},
       "Q8_0=Q8_0/m-00001-of-00002.gguf+Q8_0/m-00002-of-00002.gguf"},
      {"both whole and split",
       {"m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf",
        "m-q8_0.gguf"},
       "Q8_0=m-q8_0.gguf"},
      {"a part is missing", {"m-Q8_0-00001-of-00002.gguf"}, ""},
      {"not models",
       {"mmproj-F16.gguf", "m.mmproj-Q8_0.gguf", "imatrix.gguf", "README.md"},
       ""},
      {"no quant in the name", {"my model.gguf"}, "MY_MODEL=my model.gguf"},
  };
  for (const auto& c : kCases) {
    std::vector<std::string> got;
    for (const GgufChoice& choice : GgufChoices(c.paths)) {
      got.push_back(choice.quant + "=" + absl::StrJoin(choice.paths, "+"));
    }
    EXPECT_EQ(absl::StrJoin(got, " "), c.want) << c.name;
  }
}

TEST(EncoderChoiceTest, TakesTheNearestInTheBestType) {
  const struct {
    std::vector<std::string> paths;
    const char* want;
  } kCases[] = {
      {{"mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"},
       "mmproj-F16.gguf"},
      {{"m.mmproj-Q4_0.gguf", "m.mmproj-Q8_0.gguf"}, "m.mmproj-Q8_0.gguf"},
      {{"mmproj-F16.gguf", "a/MMPROJ.GGUF"}, "a/MMPROJ.GGUF"},
      {{"b/mmproj-F16.gguf", "mmproj-F32.gguf"}, "mmproj-F32.gguf"},
      {{"vision/mmproj-F16.gguf"}, "vision/mmproj-F16.gguf"},
      {{"mmproj.md", "mmproj/m-F16.gguf", "mtp-m-F16.gguf"}, ""},
  };
  for (const auto& c : kCases) {
    EXPECT_EQ(EncoderChoice(c.paths, "a/m-Q8_0.gguf"), c.want);
  }
}

}  // namespace
}  // namespace motley::hub
