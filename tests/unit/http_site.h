/* A real server on the loopback interface, for the tests of the HTTP layer. */
#pragma once

#include "base/fs.h"
#include "base/io.h"
#include "base/spawn.h"
#include "http/client.h"
#include "http/server.h"

#include <signal.h>
#include <string.h>

typedef struct {
    Ctx ctx; /* keeps a broken test from hanging */
    HttpServer *server;
    TlsConfig *tls;
    char *directory, *url;
    HttpClient *client;
} Site;

/* Makes a certificate for 127.0.0.1, which new clients then trust. */
static inline void site_make_certificate(Site *site)
{
    site->directory = g_dir_make_tmp("berth-tls-XXXXXX", NULL);
    g_autofree char *cert = g_build_filename(site->directory, "cert.pem", NULL);
    g_autofree char *key = g_build_filename(site->directory, "key.pem", NULL);
    g_auto(GStrv) words = g_strsplit(
        "openssl req -x509 -newkey ed25519 -noenc -subj /CN=test -addext subjectAltName=IP:127.0.0.1", " ",
        0);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)words);
    g_strv_builder_add_many(builder, "-out", cert, "-keyout", key, NULL);
    g_auto(GStrv) argv = g_strv_builder_end(builder);

    g_autoptr(GError) error = NULL;
    g_free(program_output(&site->ctx, (const char *const *)argv, &error));
    g_assert_no_error(error);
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
        site_make_certificate(site);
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
