// The part of the store that holds models from Hugging Face, and their
// manifests. docs/models.md has its layout.

#ifndef MOTLEY_MODEL_HUB_SHELF_H_
#define MOTLEY_MODEL_HUB_SHELF_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "model/hub/names.h"
#include "model/hub/progress.h"

namespace motley::hub {

struct StoredFile {
  std::string name;
  std::string sha256;  // In hex.
};

// The place in the store for the models of one repository, a folder for each
// quant. A model is there once its manifest is, so readers need no lock.
class Shelf {
 public:
  // Creates nothing. Fails if the environment does not say where the store is.
  static absl::StatusOr<Shelf> For(const ModelName& name);

  // The path of the model's first file. An empty `quant` means the best default
  // of those present. NotFound if it is absent or has lost a file. Goes by the
  // files' sizes, so it is quick.
  absl::StatusOr<std::string> Find(const std::string& quant) const;

  // Every quant that has a folder here, the best first.
  std::vector<std::string> Quants() const;

  // Whether a model that is here may lack an image encoder or an MTP block that
  // its repository has: its encoder is lost, or it is of a kind that can have
  // them and SetEncoders() was never called.
  bool MayLackExtras(const std::string& quant) const;

  // Reads the model's files, but not its encoder, and returns the paths of
  // those that are there but differ from its manifest. Empty if there is no
  // such model.
  absl::StatusOr<std::vector<std::string>> DamagedFiles(
      const std::string& quant, const Reporter& reporter) const;

  // Reads the model's encoder. If that is damaged it gives notice, leaves at
  // most what a download can take up, and returns true. The model stays usable.
  // Takes the lock itself.
  absl::StatusOr<bool> DropDamagedEncoder(const std::string& quant,
                                          const Reporter& reporter) const;

  // Deletes the CheckpointFolder() if there is one. Takes the lock itself.
  absl::Status DropCheckpoint(const Reporter& reporter) const;

  // Waits until no other process writes here, and keeps them out while the
  // result lives. Hold it for what follows.
  absl::StatusOr<FileDescriptor> Lock(const Reporter& reporter) const;

  // Return the path of a folder, which they create if need be.
  absl::StatusOr<std::string> ModelFolder(const std::string& quant) const;
  absl::StatusOr<std::string> CheckpointFolder() const;

  // Makes `files`, which are whole and in ModelFolder(quant), a model.
  // Works out the digests that are empty.
  absl::Status Publish(const std::string& quant, std::vector<StoredFile> files,
                       const Reporter& reporter) const;

  // Notes that a published model has all that its repository offers, including
  // `encoders`, none or one, which are as the files of Publish(). The model
  // stays usable if they are lost.
  absl::Status SetEncoders(const std::string& quant,
                           std::vector<StoredFile> encoders,
                           const Reporter& reporter) const;

  // Undoes Publish() if the model is damaged. Keeps the files that are sound,
  // and those that are cut short, for a download to take up.
  absl::Status WithdrawIfDamaged(const std::string& quant,
                                 const Reporter& reporter) const;

 private:
  Shelf(std::string repository, std::string folder)
      : repository_(std::move(repository)), folder_(std::move(folder)) {}

  // It ends in a slash, and need not exist.
  std::string FolderOf(const std::string& quant) const;
  absl::StatusOr<std::string> FindExactly(const std::string& quant) const;

  std::string repository_;
  std::string folder_;
};

struct ShelvedModel {
  std::string name;  // OWNER/NAME:QUANT, in the case in which it was pulled.
  std::string path;
  int64_t bytes = 0;     // With its encoder.
  std::string manifest;  // A path.
};

// `path` is owner/name/QUANT, below `root`. NotFound if the model is not whole.
absl::StatusOr<ShelvedModel> DescribeShelved(const std::string& root,
                                             std::string path);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_SHELF_H_
