#include <cstring>
#include <random>
#include <string>

#include "model/gguf/parser.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <typename T>
std::string Raw(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}
std::string U32(uint32_t value) { return Raw(value); }
std::string U64(uint64_t value) { return Raw(value); }
std::string Text(const std::string& text) { return U64(text.size()) + text; }

std::string TensorEntry(const std::string& name, uint64_t length, uint32_t type,
                        uint64_t offset) {
  return Text(name) + U32(1) + U64(length) + U32(type) + U64(offset);
}

std::string File(const std::vector<std::string>& keys,
                 const std::vector<std::string>& tensors, int data_bytes = 64) {
  std::string file = "GGUF" + U32(3) + U64(tensors.size()) + U64(keys.size());
  for (const std::string& key : keys) file += key;
  for (const std::string& tensor : tensors) file += tensor;
  file.resize((file.size() + 31) / 32 * 32);
  return file + std::string(data_bytes, 'w');
}

std::string GoodFile() {
  return File(
      {Text("small") + U32(1) + Raw(int8_t{-3}),
       Text("short") + U32(2) + Raw(uint16_t{65535}),
       Text("half") + U32(6) + Raw(0.5F), Text("name") + U32(8) + Text("模型"),
       Text("words") + U32(9) + U32(8) + U64(2) + Text("") + Text("b"),
       Text("nested") + U32(9) + U32(9) + U64(1) + U32(0) + U64(1) + "x",
       Text("flags") + U32(9) + U32(7) + U64(2) + Raw(true) + Raw(false)},
      {TensorEntry("late", 16, 1, 32), TensorEntry("early", 8, 0, 0)});
}

TEST(GgufTest, ReadsValuesAndFindsTensors) {
  const std::string file = GoodFile();
  ASSERT_OK_AND_ASSIGN(const GgufContents contents, ParseGguf(file));
  const Metadata& metadata = contents.metadata;
  EXPECT_EQ(metadata.Int("small").value(), -3);
  EXPECT_EQ(metadata.Int("short").value(), 65535);
  EXPECT_EQ(metadata.Float("small").value(), -3);
  EXPECT_EQ(metadata.Float("half").value(), 0.5);
  EXPECT_EQ(metadata.String("name").value(), "模型");
  EXPECT_THAT(metadata.Strings("words").value(), ElementsAre("", "b"));
  EXPECT_THAT(metadata.Ints("flags").value(), ElementsAre(1, 0));
  EXPECT_EQ(metadata.Int("absent", 7).value(), 7);
  EXPECT_THAT(MessageOf(metadata.Int("absent")),
              HasSubstr("absent is missing"));
  EXPECT_THAT(MessageOf(metadata.Int("half", 7)), HasSubstr("whole number"));
  EXPECT_THAT(MessageOf(metadata.Ints("nested")), HasSubstr("list of whole"));

  const GgufTensor& late = contents.tensors.at(0);
  EXPECT_EQ(late.type, TensorType::kF16);
  EXPECT_EQ(static_cast<const void*>(late.data.data()),
            &file[file.size() - 32]);
  EXPECT_EQ(late.data.size(), 32);
}

TEST(GgufTest, TellsTheTwoTypesOfId42ApartByTheirRoom) {
  // 4,096 weights take 1,152 bytes as Q2_0, and 1,088 as PQ2_0.
  const auto type_of = [](int second_offset, int data_bytes) {
    std::vector<std::string> tensors = {TensorEntry("a", 4096, 42, 0)};
    if (second_offset > 0) {
      tensors.push_back(TensorEntry("b", 4096, 42, second_offset));
    }
    const std::string file = File({}, tensors, data_bytes);
    const absl::StatusOr<GgufContents> contents = ParseGguf(file);
    return contents.ok() ? InfoOf(contents->tensors.back().type).name
                         : MessageOf(contents);
  };
  EXPECT_EQ(type_of(1152, 2 * 1152), "Q2_0");
  EXPECT_EQ(type_of(1088, 2 * 1088), "PQ2_0");
  EXPECT_EQ(type_of(0, 1152), "Q2_0");
  EXPECT_EQ(type_of(0, 1088), "PQ2_0");
  EXPECT_THAT(type_of(1152, 1152 + 1088), HasSubstr("cut off"));
  EXPECT_THAT(type_of(1088, 2000), HasSubstr("cut off"));
}

TEST(GgufTest, NamesWhatIsWrong) {
  std::string nest = Text("deep") + U32(9);
  for (int i = 0; i < 20; ++i) nest += U32(9) + U64(1);
  const std::string one = Text("a") + U32(0) + "x";
  const struct {
    std::string file;
    const char* want;
  } cases[] = {
      {"", "empty"},
      {"\n<html>", "a web page"},
      {"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"},
      {U64(20) + R"({"weight":{}})", "motley convert"},
      {"GGUF" + U32(1), "version 1"},
      {"GGUF" + U32(3 << 24), "big-endian"},
      {"GGUF" + U32(3) + U64(1ULL << 40) + U64(0), "tensor count"},
      {File({one, one}, {}), "key a repeats"},
      {File({Text("\x1b") + U32(13)}, {}), "\\x1b has the unknown value type"},
      {File({nest}, {}), "nests too deeply"},
      {File({}, {TensorEntry("t", 256, 40, 0)}), "unsupported type NVFP4"},
      {File({}, {TensorEntry("t", 33, 8, 0)}), "row length"},
      {File({}, {TensorEntry("t", ~0ULL, 0, 0)}), "impossible shape"},
      {File({}, {TensorEntry("t", 8, 0, ~0ULL - 31)}), "impossible offset"},
      {File({}, {TensorEntry("t", 8, 0, 4)}), "misaligned"},
      {File({}, {TensorEntry("t", 17, 0, 0)}), "cut off"},
      {File({}, {TensorEntry("t", 9, 0, 0), TensorEntry("u", 8, 0, 32)}),
       "overlap"},
      {File({Text("general.alignment") + U32(4) + U32(0)},
            {TensorEntry("t", 8, 0, 0)}),
       "alignment is 0"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT(MessageOf(ParseGguf(c.file)), HasSubstr(c.want));
  }
}

TEST(GgufTest, TheMetadataCanBeReadWhateverTheTensorsAre) {
  const std::string file =
      File({Text("a") + U32(4) + U32(7)}, {TensorEntry("t", 256, 11, 0)});
  EXPECT_EQ(
      ParseGguf(file, GgufReading::kMetadata).value().metadata.Int("a").value(),
      7);
}

TEST(GgufTest, NoticesACutAnywhere) {
  const std::string file = GoodFile();
  for (size_t size = 4; size < file.size(); ++size) {
    ASSERT_THAT(MessageOf(ParseGguf(file.substr(0, size))),
                HasSubstr("cut off"));
  }
}

TEST(GgufTest, WhatSurvivesRandomDamageStaysInsideTheFile) {
  std::mt19937 random(1);
  int survivors = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string file = GoodFile();
    for (int i = 0; i <= round % 3; ++i) {
      file[random() % file.size()] ^= static_cast<char>(1 << random() % 8);
    }
    const absl::StatusOr<GgufContents> contents = ParseGguf(file);
    if (!contents.ok()) continue;
    ++survivors;
    for (const GgufTensor& tensor : contents->tensors) {
      ASSERT_LE(static_cast<const void*>(tensor.data.end()),
                file.data() + file.size());
    }
    for (const auto word : contents->metadata.Strings("words").value_or(
             std::vector<absl::string_view>())) {
      ASSERT_LE(word.data() + word.size(), file.data() + file.size());
    }
  }
  EXPECT_GT(survivors, 100);
}

}  // namespace
}  // namespace motley
