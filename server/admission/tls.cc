#include "server/admission/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "core/base/error.h"

namespace ballast {
namespace {

[[noreturn]] void FailTls(std::string_view flag, const Path& path, std::string_view expected) {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  FailFile("{}: {} is not {} ({})", flag, path.native(), expected,
           reason == nullptr ? "it cannot be read" : reason);
}

int ChooseHttp2(SSL* /*session*/, const uint8_t** out, uint8_t* out_size, const uint8_t* offered,
                unsigned size, void* /*data*/) {
  static constexpr std::array<uint8_t, 3> kOurs = {2, 'h', '2'};
  const int result =
      SSL_select_next_proto(const_cast<uint8_t**>(out), out_size, kOurs.data(), kOurs.size(), offered, size);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

}  // namespace

void TlsFiles::Configure(SSL_CTX& context) const {
  SSL_CTX_set_min_proto_version(&context, TLS1_2_VERSION);
  SSL_CTX_set_options(&context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
  SSL_CTX_set_session_cache_mode(&context, SSL_SESS_CACHE_OFF);
  // Else it would ask the terminal for a passphrase.
  SSL_CTX_set_default_passwd_cb(
      &context, [](char* /*to*/, int /*size*/, int /*writing*/, void* /*data*/) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(&context, certificate.c_str()) != 1)
    FailTls("--tls-cert", certificate, "a certificate in PEM");
  if (SSL_CTX_use_PrivateKey_file(&context, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(&context) != 1)
    FailTls("--tls-key", key, "the certificate's private key, in PEM with no passphrase");
}

TlsContext::TlsContext(TlsFiles files, Protocol protocol) : files_(std::move(files)), protocol_(protocol) {
  Reload();
}

void TlsContext::Reload() {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) throw std::bad_alloc();
  files_.Configure(*context);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                      SSL_MODE_RELEASE_BUFFERS);
  if (protocol_ == Protocol::kHttp2) SSL_CTX_set_alpn_select_cb(context.get(), ChooseHttp2, nullptr);
  context_.Set(std::move(context));
}

void Socket::BeginTls(const TlsContext& tls) {
  session_ = {SSL_new(tls.context_.Get().get()), SSL_free};
  if (!session_ || SSL_set_fd(session_.get(), fd_.get()) != 1)
    Fail(ErrorCode::kUnavailable, "cannot begin a TLS session");
  SSL_set_accept_state(session_.get());
}

int64_t Socket::Outcome(int64_t result) const {
  if (result > 0) return result;
  if (!session_) return result < 0 && errno == EAGAIN ? kWouldBlock : kClosed;
  const int error = SSL_get_error(session_.get(), static_cast<int>(result));
  ERR_clear_error();  // Else the next session on this thread would take it for its own.
  return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? kWouldBlock : kClosed;
}

int64_t Socket::Send(std::span<const char> bytes) {
  return Outcome(session_ ? SSL_write(session_.get(), bytes.data(), static_cast<int>(bytes.size()))
                          : send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

int64_t Socket::Receive(std::span<char> bytes) {
  return Outcome(session_ ? SSL_read(session_.get(), bytes.data(), static_cast<int>(bytes.size()))
                          : recv(fd(), bytes.data(), bytes.size(), 0));
}

}  // namespace ballast
