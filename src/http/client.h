/* An HTTP client for one server, over one connection that it opens when needed and keeps.
 *
 * It makes one request at a time; use one client for each thread. Starting a request abandons the one
 * before. It follows no redirect and repeats nothing. SIGPIPE must be ignored. */
#pragma once

#include "http/message.h"
#include "http/tls.h"
#include "http/url.h"

#include <sys/types.h>

typedef struct HttpClient HttpClient;

/* See base_url_parse(); the URL's path goes before every target. With https, the certificate must be for
 * the URL's host and from an authority of tls_config_new_client(). Connects to nothing yet. */
HttpClient *http_client_new(const char *base_url, GError **error);
/* Gives a connected, non-blocking socket, or -1. */
typedef int HttpDialFunc(void *data, const Ctx *ctx, const Address *address, GError **error);
/* The same for a caller that makes the connections, and chooses the authorities. NULL for `tls` is plain
 * HTTP. */
HttpClient *http_client_new_dialing(const Address *address, TlsConfig *tls, HttpDialFunc *dial, void *data);
/* Before the first request, for answers that hold secrets. */
void http_client_wipe_buffers(HttpClient *client);
void http_client_free(HttpClient *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpClient, http_client_free)

/* Sends a request whose body, of `request->body_size` bytes, is at hand, and waits for the response's head.
 * Host is added. The response lives until the next request. Fails with UNAVAILABLE if no connection could be
 * made, CLOSED if it broke, and PROTOCOL for a bad certificate or an answer that is not HTTP. */
const HttpResponse *http_client_request(HttpClient *client, const Ctx *ctx, const HttpRequest *request,
                                        const void *body, GError **error);

/* The same in steps, for a streamed body, whose size may be HTTP_SIZE_UNKNOWN. */
bool http_client_begin(HttpClient *client, const Ctx *ctx, const HttpRequest *request, GError **error);
/* Fails with CLOSED if the server has answered early or gone: http_client_finish() then tells which. */
bool http_client_write(HttpClient *client, const Ctx *ctx, const void *data, size_t size, GError **error);
/* Ends the body and waits for the response's head. */
const HttpResponse *http_client_finish(HttpClient *client, const Ctx *ctx, GError **error);

/* At least one byte of the response's body, 0 at its end, or -1. Fails with CLOSED if it was cut short; after
 * the Ctx has ended a wait, it may be called again. After a 101 response, this and http_client_write() carry
 * the new protocol's bytes, and one thread may read while another writes. */
ssize_t http_client_read(HttpClient *client, const Ctx *ctx, void *buffer, size_t capacity, GError **error);
/* The whole body, followed by a NUL that its size leaves out. Also fails with TOO_LARGE. */
GBytes *http_client_read_all(HttpClient *client, const Ctx *ctx, size_t max_bytes, GError **error);
