#include "cli/server_records.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace motley {
namespace {

constexpr char kExtension[] = ".server";

std::string ValueOfVariable(const char* name) {
  return std::string(absl::NullSafeStringView(std::getenv(name)));
}

std::string FolderName() {
  std::string chosen = ValueOfVariable("MOTLEY_RUNTIME_DIR");
  if (!chosen.empty()) return chosen;
  // After `su`, this may still name another user's folder.
  const std::string runtime = ValueOfVariable("XDG_RUNTIME_DIR");
  struct stat info = {};
  if (stat(runtime.c_str(), &info) == 0 && info.st_uid == geteuid()) {
    return runtime + "/motley";
  }
  const std::string temporary = ValueOfVariable("TMPDIR");
  return absl::StrCat(temporary.empty() ? "/tmp" : temporary, "/motley-",
                      geteuid());
}

// Whoever can write to the folder can have the user's prompts sent to them.
absl::StatusOr<std::string> PrivateFolder() {
  std::string folder = FolderName();
  struct stat info = {};
  if ((mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) ||
      lstat(folder.c_str(), &info) != 0) {
    return SystemError(absl::StrCat("Cannot create ", folder));
  }
  if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid() ||
      (info.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return absl::PermissionDeniedError(
        absl::StrCat(folder,
                     " is not a folder that only you can write to. Remove it, "
                     "or set MOTLEY_RUNTIME_DIR."));
  }
  return folder;
}

// A record is lines of KEY=VALUE. Keys may be added without a new version.
std::string Format(const ServerRecord& record) {
  return absl::StrFormat(
      "version=1\ngrpc=%s\nhttp=%s\nshared=%d\nkey=%s\ncertificate=%s\n",
      record.grpc_address, record.http_address, record.shared, record.key,
      absl::Base64Escape(record.certificate));
}

std::optional<ServerRecord> Parse(absl::string_view text) {
  std::map<std::string, std::string> fields;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    std::pair<std::string, std::string> field =
        absl::StrSplit(line, absl::MaxSplits('=', 1));
    fields.insert(std::move(field));
  }
  if (fields["version"] != "1" || fields["grpc"].empty()) return std::nullopt;
  ServerRecord record = {.grpc_address = fields["grpc"],
                         .http_address = fields["http"],
                         .shared = fields["shared"] == "1",
                         .key = fields["key"]};
  absl::Base64Unescape(fields["certificate"], &record.certificate);
  return record;
}

std::optional<ServerRecord> ReadIfLive(const std::filesystem::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return std::nullopt;
  if (flock(file.get(), LOCK_SH | LOCK_NB) == 0) {
    unlink(path.c_str());
    return std::nullopt;
  }
  char text[4096];
  const ssize_t bytes = read(file.get(), text, sizeof(text));
  return Parse({text, static_cast<size_t>(std::max<ssize_t>(bytes, 0))});
}

}  // namespace

absl::StatusOr<PublishedRecord> PublishedRecord::Create(
    const ServerRecord& record) {
  // A user who never looks for servers should not collect stale records.
  RETURN_IF_ERROR(FindLocalServers().status());
  ASSIGN_OR_RETURN(const std::string folder, PrivateFolder());
  // Readers see the file only once it is locked and whole.
  std::string draft = absl::StrCat(folder, "/", getpid(), "-XXXXXX");
  FileDescriptor file(mkostemp(draft.data(), O_CLOEXEC));
  std::string path = draft + kExtension;
  const std::string text = Format(record);
  if (!file.valid() || flock(file.get(), LOCK_EX) != 0 ||
      write(file.get(), text.data(), text.size()) != std::ssize(text) ||
      std::rename(draft.c_str(), path.c_str()) != 0) {
    absl::Status error = SystemError(absl::StrCat("Cannot write to ", folder));
    unlink(draft.c_str());
    return error;
  }
  return PublishedRecord(std::move(file), std::move(path));
}

PublishedRecord::PublishedRecord(FileDescriptor file, std::string path)
    : file_(std::move(file)), path_(std::move(path)) {}

PublishedRecord::~PublishedRecord() {
  if (file_.valid()) unlink(path_.c_str());
}

absl::StatusOr<std::vector<ServerRecord>> FindLocalServers() {
  ASSIGN_OR_RETURN(const std::string folder, PrivateFolder());
  std::vector<ServerRecord> records;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end;
       entry != end; entry.increment(error)) {
    if (entry->path().extension() != kExtension) continue;
    if (std::optional<ServerRecord> record = ReadIfLive(entry->path())) {
      records.push_back(*std::move(record));
    }
  }
  if (error) {
    return SystemError(absl::StrCat("Cannot list ", folder), error.value());
  }
  std::ranges::sort(records, {}, &ServerRecord::http_address);
  return records;
}

}  // namespace motley
