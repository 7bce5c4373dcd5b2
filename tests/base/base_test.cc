#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "base/mapped_memory.h"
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
