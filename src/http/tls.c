#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

/* TLS 1.3 has only suites like these: forward secrecy and authenticated encryption. */
#define TLS_1_2_CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

const char *tls_take_reason(void)
{
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? g_strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return reason ? reason : "unknown error";
}

static TlsConfig *config_new(const SSL_METHOD *method, GError **error)
{
    g_autoptr(TlsConfig) config = SSL_CTX_new(method);
    if (!config || !SSL_CTX_set_min_proto_version(config, TLS1_2_VERSION) ||
        !SSL_CTX_set_cipher_list(config, TLS_1_2_CIPHERS))
        return fail_null(error, BERTH_ERROR_INTERNAL, "cannot set up TLS: %s", tls_take_reason());

    /* Without renegotiation a write never needs to read, so two threads can share a connection. */
    SSL_CTX_set_options(config, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(config, SSL_MODE_RELEASE_BUFFERS);
    return g_steal_pointer(&config);
}

/* OpenSSL would otherwise ask for a passphrase on the terminal. */
static int give_no_passphrase(char *buffer, int capacity, int writing, void *data)
{
    return -1;
}

TlsConfig *tls_config_new_server(const char *cert_path, const char *key_path, GError **error)
{
    g_autoptr(TlsConfig) config = tls_config_new_bare_server(error);
    if (!config)
        return NULL;

    SSL_CTX_set_default_passwd_cb(config, give_no_passphrase);
    if (!SSL_CTX_use_certificate_chain_file(config, cert_path))
        return fail_null(error, BERTH_ERROR_INVALID, "cannot load a PEM certificate from %s: %s", cert_path,
                         tls_take_reason());
    if (!SSL_CTX_use_PrivateKey_file(config, key_path, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(config))
        return fail_null(error, BERTH_ERROR_INVALID,
                         "cannot load the certificate's unencrypted PEM key from %s: %s", key_path,
                         tls_take_reason());
    return g_steal_pointer(&config);
}

TlsConfig *tls_config_new_bare_server(GError **error)
{
    return config_new(TLS_server_method(), error);
}

TlsConfig *tls_config_new_bare_client(GError **error)
{
    TlsConfig *config = config_new(TLS_client_method(), error);
    if (config)
        SSL_CTX_set_verify(config, SSL_VERIFY_PEER, NULL);
    return config;
}

TlsConfig *tls_config_new_client(GError **error)
{
    g_autoptr(TlsConfig) config = tls_config_new_bare_client(error);
    if (!config)
        return NULL;

    if (!SSL_CTX_set_default_verify_paths(config))
        return fail_null(error, BERTH_ERROR_INTERNAL, "cannot load the trusted certificates: %s",
                         tls_take_reason());
    return g_steal_pointer(&config);
}

void tls_config_free(TlsConfig *config)
{
    SSL_CTX_free(config);
}
