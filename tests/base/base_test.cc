#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <memory>
#include <string>

#include "base/input.h"
#include "base/mapped_memory.h"
#include "base/progress.h"
#include "base/units.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::HasSubstr;

TEST(FormatBytesTest, PicksTheUnitThatKeepsTheNumberShort) {
  const struct {
    int64_t bytes;
    const char* want;
  } cases[] = {{0, "0 bytes"},          {1023, "1023 bytes"},
               {1536, "1.5 KiB"},       {kMiB - 1, "1.0 MiB"},
               {20 * kGiB, "20.0 GiB"}, {2048 * kGiB, "2.0 TiB"}};
  for (const auto& c : cases) EXPECT_EQ(FormatBytes(c.bytes), c.want);
}

TEST(ProgressTest, WhatACardWritesCountsOnce) {
  const auto page = std::make_unique<ProgressPage>();
  EXPECT_FALSE(TakeProgress());
  *reinterpret_cast<volatile uint32_t*>(page.get()) = 1;
  EXPECT_TRUE(TakeProgress());
  EXPECT_FALSE(TakeProgress());
}

TEST(ParseBytesTest, ReadsSizesAsPeopleWriteThem) {
  for (const char* text : {"1536", "1536M", " 1.5 GiB", "1.5gb", "1572864k"}) {
    EXPECT_EQ(ParseBytes(text), 1536 * kMiB) << text;
  }
  EXPECT_EQ(ParseBytes("0"), 0);
  EXPECT_EQ(ParseBytes("100B"), 100);
  for (const char* text : {"", "G", "-1G", "nan", "inf", "2X", "1e30", "1MG"}) {
    EXPECT_EQ(ParseBytes(text), std::nullopt) << text;
  }
}

TEST(DecodeUtf16Test, ReadsEitherOrderUpToTheFirstFlaw) {
  const struct {
    const char* name;
    std::string bytes, want;
    size_t used_bytes;
  } kCases[] = {
      {"only the mark", "\xFF\xFE", "", 2},
      {"little-endian", {"\xFF\xFEx\0\xE9\0\xAC\x20", 8}, "x\u00E9\u20AC", 8},
      {"big-endian", {"\xFE\xFF\0x\x20\xAC", 6}, "x\u20AC", 6},
      {"a pair", "\xFE\xFF\xD8\x3D\xDE\x42", "\U0001F642", 6},
      {"half a unit", "\xFE\xFF\x20\xAC\x20", "\u20AC", 4},
      {"a first half at the end", "\xFE\xFF\xD8\x3D", "", 2},
      {"a first half alone", "\xFE\xFF\xD8\x3D\x20\xAC", "", 2},
      {"two second halves", "\xFE\xFF\xDE\x42\xDE\x42", "", 2},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    const DecodedUtf16 decoded = DecodeUtf16(c.bytes).value();
    EXPECT_EQ(decoded.utf8, c.want);
    EXPECT_EQ(decoded.used_bytes, c.used_bytes);
  }
  EXPECT_FALSE(DecodeUtf16("plain").has_value());
}

TEST(MappedMemoryTest, SaysWhyAPathIsNoFile) {
  const std::string pipe = absl::StrCat(testing::TempDir(), "pipe", getpid());
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_THAT(MessageOf(MappedMemory::OfFile(pipe)),
              HasSubstr(pipe + " is not a regular file"));
  ASSERT_EQ(std::remove(pipe.c_str()), 0);
  EXPECT_EQ(MessageOf(MappedMemory::OfFile(pipe)),
            pipe + ": No such file or directory");
  EXPECT_THAT(MessageOf(MappedMemory::OfFile(testing::TempDir())),
              HasSubstr("is a directory"));
}

TEST(MappedMemoryTest, SharedMappingsSeeEachOther) {
  ASSERT_OK_AND_ASSIGN(const FileDescriptor fd, CreateSharedMemory("test", 3));
  ASSERT_OK_AND_ASSIGN(const MappedMemory a, MappedMemory::Shared(fd.get()));
  ASSERT_OK_AND_ASSIGN(const MappedMemory b, MappedMemory::Shared(fd.get()));
  a.data()[1] = std::byte{'x'};
  EXPECT_EQ(b.text(), std::string("\0x\0", 3));
}

}  // namespace
}  // namespace motley
