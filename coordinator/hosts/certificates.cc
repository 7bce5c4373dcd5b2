#include "coordinator/hosts/certificates.h"

#include <fcntl.h>
#include <openssl/bio.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

#include "absl/strings/str_format.h"
#include "base/file_descriptor.h"
#include "base/input.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

Bio Reading(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
          BIO_free};
}

std::string TextOf(const Bio& bio) {
  char* text = nullptr;
  const auto bytes = static_cast<size_t>(BIO_get_mem_data(bio.get(), &text));
  return {text, bytes};
}

absl::StatusOr<Certificate> ParseCertificate(const std::string& text,
                                             const std::string& path,
                                             const char* flag) {
  Certificate certificate(
      PEM_read_bio_X509(Reading(text).get(), nullptr, nullptr, nullptr),
      X509_free);
  if (certificate != nullptr) return certificate;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s %s holds no certificate. Pass a PEM file, which has a line "
      "\"-----BEGIN CERTIFICATE-----\".",
      flag, path));
}

}  // namespace

absl::StatusOr<Identity> ReadIdentity(const std::string& certificate_path,
                                      const std::string& key_path) {
  Identity identity;
  ASSIGN_OR_RETURN(identity.certificate,
                   ReadSmallFile(certificate_path, "--tls-cert"));
  ASSIGN_OR_RETURN(identity.key, ReadSmallFile(key_path, "--tls-key"));
  ASSIGN_OR_RETURN(
      const Certificate certificate,
      ParseCertificate(identity.certificate, certificate_path, "--tls-cert"));
  char no_passphrase[] = "";  // Or OpenSSL would ask the terminal for one.
  const Key key(PEM_read_bio_PrivateKey(Reading(identity.key).get(), nullptr,
                                        nullptr, no_passphrase),
                EVP_PKEY_free);
  if (key != nullptr &&
      X509_check_private_key(certificate.get(), key.get()) == 1) {
    return identity;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "--tls-key %s does not hold the key of %s. Pass the PEM file that was "
      "made with it, without a passphrase.",
      key_path, certificate_path));
}

absl::StatusOr<std::string> ReadAuthority(const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadSmallFile(path, "--tls-ca"));
  RETURN_IF_ERROR(ParseCertificate(text, path, "--tls-ca").status());
  return text;
}

absl::StatusOr<Identity> MakeUpIdentity() {
  const Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"),
                EVP_PKEY_free);
  const Certificate owner(X509_new(), X509_free);
  const Bio certificate_text(BIO_new(BIO_s_mem()), BIO_free);
  const Bio key_text(BIO_new(BIO_s_mem()), BIO_free);
  X509* made = owner.get();
  // It is valid at any time, since the machines' clocks need not agree.
  if (key != nullptr && made != nullptr &&
      X509_NAME_add_entry_by_txt(
          X509_get_subject_name(made), "CN", MBSTRING_ASC,
          reinterpret_cast<const unsigned char*>(kMadeUpName), -1, -1,
          0) == 1 &&
      X509_set_issuer_name(made, X509_get_subject_name(made)) == 1 &&
      ASN1_TIME_set(X509_getm_notBefore(made), 0) != nullptr &&
      ASN1_TIME_set_string(X509_getm_notAfter(made), "99991231235959Z") == 1 &&
      X509_set_pubkey(made, key.get()) == 1 &&
      X509_sign(made, key.get(), EVP_sha256()) > 0 &&
      PEM_write_bio_X509(certificate_text.get(), made) == 1 &&
      PEM_write_bio_PrivateKey(key_text.get(), key.get(), nullptr, nullptr, 0,
                               nullptr, nullptr) == 1) {
    return Identity{TextOf(certificate_text), TextOf(key_text)};
  }
  return absl::InternalError("OpenSSL cannot make a P-256 certificate.");
}

absl::StatusOr<std::string> ReadSmallFile(const std::string& path,
                                          const char* flag) {
  const std::string what = absl::StrCat(flag, " ", path);
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return SystemError(what);
  absl::StatusOr<std::string> text = ReadToEndOrLimit(file.get(), kMiB, what);
  if (!text.ok() || std::ssize(*text) <= kMiB) return text;
  return absl::InvalidArgumentError(
      absl::StrCat(what, " is larger than 1 MiB. Is it the right file?"));
}

}  // namespace motley
