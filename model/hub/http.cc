#include "model/hub/http.h"

#include <curl/curl.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "model/hub/progress.h"

namespace motley::hub {
namespace {

using CurlLong = long;  // NOLINT(google-runtime-int): libcurl's own type.

constexpr int kMaxRedirects = 10;
constexpr int64_t kMaxIgnoredBytes =
    1 << 20;  // Of an error's or redirect's body.
constexpr CurlLong kConnectSeconds = 15;
constexpr CurlLong kStallSeconds = 30;

// "https://host:port". Messages show no more, as the rest may be a signature.
absl::string_view OriginOf(absl::string_view url) {
  return url.substr(0, url.find_first_of("/?#", url.find("//") + 2));
}

// One response, as it comes in.
struct Response {
  const HttpRequest& request;
  int code = 0;
  int64_t offset = 0;
  std::string link;
  absl::Status received;
};

bool IsSuccess(int code) { return code == 200 || code == 206; }

size_t OnHeader(char* data, size_t /*one*/, size_t size, void* context) {
  auto& response = *static_cast<Response*>(context);
  const absl::string_view line(data, size);
  const absl::string_view value =
      absl::StripAsciiWhitespace(line.substr(line.find_first_of(": ") + 1));
  if (absl::StartsWith(line, "HTTP/")) {
    if (!absl::SimpleAtoi(value.substr(0, 3), &response.code)) return 0;
  } else if (absl::StartsWithIgnoreCase(line, "link:")) {
    absl::StrAppend(&response.link, value, ",");
  } else if (response.code == 206 &&
             absl::StartsWithIgnoreCase(line, "content-range:")) {
    const absl::string_view range = absl::StripPrefix(value, "bytes ");
    if (!absl::SimpleAtoi(range.substr(0, range.find('-')), &response.offset)) {
      return 0;
    }
  }
  return size;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
  auto& response = *static_cast<Response*>(context);
  if (!IsSuccess(response.code)) {
    response.offset += static_cast<int64_t>(size);
    return response.offset <= kMaxIgnoredBytes ? size : 0;
  }
  response.received = response.request.receive(response.offset, {data, size});
  if (!response.received.ok()) return 0;
  response.offset += static_cast<int64_t>(size);
  return size;
}

int OnTick(void* wanted, curl_off_t /*to_get*/, curl_off_t /*got*/,
           curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  return (*static_cast<std::function<bool()>*>(wanted))() ? 0 : 1;
}

absl::Status HttpError(absl::string_view origin, int code,
                       absl::string_view variable) {
  const std::string what = absl::StrFormat("%s answered HTTP %d", origin, code);
  if (code == 401 || code == 403) return absl::PermissionDeniedError(what);
  if (code == 404) return absl::NotFoundError(what);
  if (code == 416) return absl::OutOfRangeError(what);
  if (code == 408 || code == 429 || code >= 500) {
    return absl::UnavailableError(what);
  }
  return absl::UnknownError(
      absl::StrCat(what, ". Check ", variable, " and the proxy."));
}

absl::Status CurlError(absl::string_view origin, CURLcode code,
                       absl::string_view variable) {
  const std::string what = absl::StrCat(origin, ": ", curl_easy_strerror(code));
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return absl::FailedPreconditionError(
          what +
          ". Install ca-certificates, or set CURL_CA_BUNDLE to the file of "
          "your network's certificates.");
    case CURLE_URL_MALFORMAT:
      return absl::InvalidArgumentError(
          absl::StrCat(what, ". Check ", variable, "."));
    default:
      return absl::UnavailableError(what);
  }
}

void TrustCertificates(CURL* curl) {
  std::string bundle = Environment("CURL_CA_BUNDLE");
  if (bundle.empty()) bundle = Environment("SSL_CERT_FILE");
  if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
}

}  // namespace

// libcurl reads the proxy variables by itself.
HttpClient::HttpClient(const Site& site, std::function<bool()> wanted)
    : curl_(curl_easy_init(), curl_easy_cleanup),
      origin_(OriginOf(site.endpoint)),
      variable_(site.variable),
      token_(site.token),
      wanted_(std::move(wanted)) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "motley/" MOTLEY_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, CurlLong{CURL_MAX_READ_SIZE});
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnTick);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  TrustCertificates(curl);
}

// Redirects are followed here, since what libcurl does with credentials on the
// way depends on its version.
absl::Status HttpClient::Get(const HttpRequest& request) {
  std::string url = request.url;
  for (int i = 0; i <= kMaxRedirects; ++i) {
    std::string next;
    RETURN_IF_ERROR(GetOnce(url, request, next));
    if (next.empty()) return absl::OkStatus();
    if (!absl::StartsWith(next, "https://") &&
        !(absl::StartsWith(next, "http://") &&
          absl::StartsWith(url, "http://"))) {
      return absl::FailedPreconditionError(absl::StrCat(
          OriginOf(url), " redirected to an address that is not HTTPS. Check ",
          variable_, "."));
    }
    url = std::move(next);
  }
  return absl::FailedPreconditionError(
      absl::StrFormat("%s redirected more than %d times. Check %s.", origin_,
                      kMaxRedirects, variable_));
}

absl::Status HttpClient::GetOnce(const std::string& url,
                                 const HttpRequest& request,
                                 std::string& redirect) {
  const absl::string_view origin = OriginOf(url);
  curl_slist* lines = nullptr;
  if (origin == origin_ && !token_.empty()) {
    lines =
        curl_slist_append(lines, ("Authorization: Bearer " + token_).c_str());
  }
  if (!request.accept.empty()) {
    lines = curl_slist_append(lines, ("Accept: " + request.accept).c_str());
  }
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      lines, curl_slist_free_all);
  const std::string range = absl::StrCat(request.offset, "-");
  Response response = {request};
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_RANGE,
                   request.offset > 0 ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &response);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &response);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &wanted_);
  const CURLcode result = curl_easy_perform(curl);
  if (result == CURLE_ABORTED_BY_CALLBACK) return BrokenOffError();
  link_ = std::move(response.link);

  RETURN_IF_ERROR(response.received);
  if (response.code == 0 || IsSuccess(response.code)) {
    return result == CURLE_OK ? absl::OkStatus()
                              : CurlError(origin, result, variable_);
  }
  const char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  if (location == nullptr) return HttpError(origin, response.code, variable_);
  redirect = location;
  return absl::OkStatus();
}

int64_t HttpClient::retry_after_seconds() const {
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &seconds);
  return seconds;
}

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : std::string(absl::StripAsciiWhitespace(value));
}

std::string EscapePath(absl::string_view path) {
  std::string escaped;
  for (const char c : path) {
    if (absl::ascii_isalnum(c) || absl::StrContains("/-._~", c)) {
      escaped += c;
    } else {
      absl::StrAppendFormat(&escaped, "%%%02X", static_cast<uint8_t>(c));
    }
  }
  return escaped;
}

}  // namespace motley::hub
