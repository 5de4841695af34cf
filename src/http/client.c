#include "http/client.h"

#include "http/http1.h"

#include <openssl/ssl.h>
#include <string.h>

/* An early answer is looked for between pieces of this size. */
#define BODY_PIECE_BYTES (256 * KIB)

struct HttpClient {
    BaseUrl url;
    TlsConfig *tls;
    HttpDialFunc *dial;
    void *dial_data;
    bool wipes;
    Stream *stream;

    /* The request in progress. */
    Http1Writer writer;
    bool is_head;
    Http1Head head;
    HttpResponse response; /* its status is 0 until the final head has come */
    Http1Body body;
};

HttpClient *http_client_new(const char *base_url, GError **error)
{
    g_autoptr(HttpClient) client = g_new0(HttpClient, 1);
    if (!base_url_parse(base_url, &client->url, error))
        return NULL;
    if (client->url.secure) {
        client->tls = tls_config_new_client(error);
        if (!client->tls)
            return NULL;
    }
    return g_steal_pointer(&client);
}

HttpClient *http_client_new_dialing(const Address *address, TlsConfig *tls, HttpDialFunc *dial, void *data)
{
    HttpClient *client = g_new0(HttpClient, 1);
    client->url = (BaseUrl){ tls != NULL, *address, g_strdup("") };
    if (tls)
        SSL_CTX_up_ref(tls);
    client->tls = tls;
    client->dial = dial;
    client->dial_data = data;
    return client;
}

void http_client_wipe_buffers(HttpClient *client)
{
    client->wipes = true;
}

void http_client_free(HttpClient *client)
{
    g_clear_pointer(&client->stream, stream_free);
    g_clear_pointer(&client->tls, tls_config_free);
    http1_head_clear(&client->head);
    base_url_clear(&client->url);
    g_free(client);
}

static bool is_reusable(HttpClient *client)
{
    /* Between requests the only thing to read is that the server has closed. */
    return client->stream && client->writer.ended && client->response.status &&
           client->body.state == HTTP1_BODY_DONE && http1_head_keeps_alive(&client->head) &&
           !stream_is_readable(client->stream);
}

/* Leaves a connection that is ready for a request. */
static bool prepare(HttpClient *client, const Ctx *ctx, GError **error)
{
    if (!is_reusable(client))
        g_clear_pointer(&client->stream, stream_free);
    http1_head_clear(&client->head);
    client->response = (HttpResponse){ 0 };
    if (client->stream)
        return true;

    const Address *address = &client->url.address;
    int fd = client->dial ? client->dial(client->dial_data, ctx, address, error)
                          : address_dial(ctx, address, error);
    if (fd < 0)
        return false;
    g_autoptr(Stream) stream = stream_new(fd);
    if (client->tls && !stream_connect_tls(stream, ctx, client->tls, address->host, error))
        return fail_prefix(error, "cannot connect to %s", address_format(address).text);
    if (client->wipes)
        stream_wipe_buffers(stream);
    client->stream = g_steal_pointer(&stream);
    return true;
}

/* Sends the head, and with it the first `size` bytes of the body. */
static bool send_head(HttpClient *client, const Ctx *ctx, const HttpRequest *request, const void *body,
                      size_t size, GError **error)
{
    g_autoptr(GString) head = g_string_sized_new(500);
    g_autofree char *target = g_strconcat(client->url.path, request->target, NULL);
    if (!http1_format_request_line(head, request->method, target, error))
        return false;
    if (!http_headers_get(request->headers, "Host"))
        g_string_append_printf(head, "Host: %s\r\n", address_format(&client->url.address).text);
    if (!http1_format_headers(head, request->headers, error))
        return false;

    Http1Framing framing = request->body_size == HTTP_SIZE_UNKNOWN ? HTTP1_CHUNKED : HTTP1_SIZED;
    bool is_head = strcmp(request->method, "HEAD") == 0;
    if (request->body_size != 0 || !(is_head || strcmp(request->method, "GET") == 0))
        http1_format_framing(head, framing, request->body_size);

    if (!prepare(client, ctx, error))
        return false;
    client->is_head = is_head;
    client->writer = (Http1Writer){ .framing = framing, .left = request->body_size };
    return http1_write(client->stream, ctx, &client->writer, head, &(HttpPiece){ body, size }, error);
}

/* Reads one head, which need not be the final one. */
static bool receive_head(HttpClient *client, const Ctx *ctx, GError **error)
{
    Http1Head *head = &client->head;
    if (!http1_read_head(client->stream, ctx, head, error))
        return fail_prefix(error, "no answer from %s", address_format(&client->url.address).text);
    if (head->status < 200 && head->status != 101) {
        http1_head_clear(head);
        return true;
    }

    client->response = (HttpResponse){ head->status, &head->headers, head->body_size };
    if (head->status == 101) {
        client->writer = (Http1Writer){ .framing = HTTP1_UNTIL_CLOSE };
        client->body = http1_body_start(HTTP1_UNTIL_CLOSE, 0);
    } else if (client->is_head || !http_status_has_body(head->status)) {
        client->body = http1_body_start(HTTP1_SIZED, 0);
    } else {
        client->body = http1_body_start(head->framing, head->body_size);
    }
    return true;
}

bool http_client_begin(HttpClient *client, const Ctx *ctx, const HttpRequest *request, GError **error)
{
    return send_head(client, ctx, request, NULL, 0, error);
}

static bool check_not_answered(HttpClient *client, const Ctx *ctx, GError **error)
{
    while (!client->response.status && stream_is_readable(client->stream))
        if (!receive_head(client, ctx, error))
            return false;
    return !client->response.status || client->response.status == 101 ||
           fail(error, BERTH_ERROR_CLOSED, "the server answered before the whole request was sent");
}

bool http_client_write(HttpClient *client, const Ctx *ctx, const void *data, size_t size, GError **error)
{
    for (size_t done = 0; done < size; done += BODY_PIECE_BYTES) {
        size_t piece = MIN(size - done, BODY_PIECE_BYTES);
        if (!check_not_answered(client, ctx, error) ||
            !http1_write(client->stream, ctx, &client->writer, NULL,
                         &(HttpPiece){ (const char *)data + done, piece }, error))
            return false;
    }
    return true;
}

static bool end_body(HttpClient *client, const Ctx *ctx, GError **error)
{
    bool all_written = client->writer.framing == HTTP1_SIZED && client->writer.left == 0;
    return (all_written || check_not_answered(client, ctx, error)) &&
           http1_write(client->stream, ctx, &client->writer, NULL, &(HttpPiece){ .last = true }, error);
}

const HttpResponse *http_client_finish(HttpClient *client, const Ctx *ctx, GError **error)
{
    /* A server that closes during a request may have said why. */
    g_autoptr(GError) cause = NULL;
    if (!end_body(client, ctx, &cause) && !error_is(cause, BERTH_ERROR_CLOSED)) {
        fail_with(error, cause);
        return NULL;
    }
    while (!client->response.status)
        if (!receive_head(client, ctx, error))
            return NULL;
    return &client->response;
}

const HttpResponse *http_client_request(HttpClient *client, const Ctx *ctx, const HttpRequest *request,
                                        const void *body, GError **error)
{
    g_assert(request->body_size >= 0);
    size_t size = (size_t)request->body_size, first = MIN(size, BODY_PIECE_BYTES);
    g_autoptr(GError) cause = NULL;
    bool sent =
        send_head(client, ctx, request, body, first, &cause) &&
        (size == first || http_client_write(client, ctx, (const char *)body + first, size - first, &cause));
    if (!sent && (!client->stream || !error_is(cause, BERTH_ERROR_CLOSED))) {
        fail_with(error, cause);
        return NULL;
    }
    return http_client_finish(client, ctx, error);
}

static ssize_t read_body(void *source, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    HttpClient *client = source;
    g_assert(client->response.status);
    return http1_read_body(client->stream, ctx, &client->body, buffer, capacity, error);
}

ssize_t http_client_read(HttpClient *client, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    return read_body(client, ctx, buffer, capacity, error);
}

GBytes *http_client_read_all(HttpClient *client, const Ctx *ctx, size_t max_bytes, GError **error)
{
    return http_body_collect(read_body, client, ctx, max_bytes, error);
}
