/* A real server on the loopback interface, for the tests of the HTTP layer. */
#pragma once

#include "base/fs.h"
#include "base/io.h"
#include "http/client.h"
#include "http/server.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <signal.h>
#include <string.h>

typedef struct {
    Ctx ctx; /* keeps a broken test from hanging */
    HttpServer *server;
    TlsConfig *tls;
    char *directory, *url;
    HttpClient *client;
} Site;

/* Writes a certificate for 127.0.0.1, signed by its own key, and that key. */
static inline void site_write_certificate(const char *cert_path, const char *key_path)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    X509 *cert = X509_new();
    X509_NAME *name = X509_get_subject_name(cert);
    X509_EXTENSION *address = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, "IP:127.0.0.1");
    g_assert_true(X509_set_version(cert, X509_VERSION_3) && X509_add_ext(cert, address, -1) &&
                  X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const uint8_t *)"test", -1, -1, 0) &&
                  X509_set_issuer_name(cert, name) && X509_gmtime_adj(X509_getm_notBefore(cert), -3600) &&
                  X509_gmtime_adj(X509_getm_notAfter(cert), 3600) && X509_set_pubkey(cert, key) &&
                  X509_sign(cert, key, NULL));

    BIO *cert_file = BIO_new_file(cert_path, "w"), *key_file = BIO_new_file(key_path, "w");
    g_assert_true(PEM_write_bio_X509(cert_file, cert) &&
                  PEM_write_bio_PrivateKey(key_file, key, NULL, NULL, 0, NULL, NULL));
    BIO_free(cert_file);
    BIO_free(key_file);
    X509_EXTENSION_free(address);
    X509_free(cert);
    EVP_PKEY_free(key);
}

/* New clients trust the certificate from here on. */
static inline void site_set_up_tls(Site *site)
{
    site->directory = g_dir_make_tmp("berth-tls-XXXXXX", NULL);
    g_autofree char *cert = g_build_filename(site->directory, "cert.pem", NULL);
    g_autofree char *key = g_build_filename(site->directory, "key.pem", NULL);
    site_write_certificate(cert, key);
    g_autoptr(GError) error = NULL;
    site->tls = tls_config_new_server(cert, key, &error);
    g_assert_no_error(error);
    g_setenv("SSL_CERT_FILE", cert, TRUE);
}

/* Limits that `spec` leaves at 0 are out of the way. */
static inline Site *site_new(HttpServerSpec spec, bool secure)
{
    (void)signal(SIGPIPE, SIG_IGN);
    Site *site = g_new0(Site, 1);
    site->ctx = ctx_with_timeout(ctx_background(), MS_PER_MINUTE);
    if (secure)
        site_set_up_tls(site);
    spec.listen = (Address){ "127.0.0.1", 0 };
    spec.tls = site->tls;
    spec.max_connections = spec.max_connections ? spec.max_connections : 100;
    spec.client_timeout_ms = spec.client_timeout_ms ? spec.client_timeout_ms : MS_PER_HOUR;

    g_autoptr(GError) error = NULL;
    site->server = http_server_new(&spec, &error);
    g_assert_no_error(error);
    g_assert_true(http_server_start(site->server, NULL));
    site->url =
        g_strdup_printf("http%s://127.0.0.1:%u", secure ? "s" : "", http_server_address(site->server)->port);
    site->client = http_client_new(site->url, NULL);
    return site;
}

static inline void site_free(Site *site)
{
    g_clear_pointer(&site->server, http_server_free);
    g_clear_pointer(&site->client, http_client_free);
    g_clear_pointer(&site->tls, tls_config_free);
    if (site->directory)
        fs_remove_tree(site->directory, NULL);
    g_free(site->directory);
    g_free(site->url);
    g_free(site);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Site, site_free)

/* Adds a test twice. Its argument is NULL for plain HTTP. */
static inline void site_test_both_ways(const char *path, GTestDataFunc test)
{
    g_autofree char *plain = g_strconcat(path, "/plain", NULL);
    g_autofree char *secure = g_strconcat(path, "/tls", NULL);
    g_test_add_data_func(plain, NULL, test);
    g_test_add_data_func(secure, "tls", test);
}
