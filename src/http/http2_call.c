#include "base/cleanup.h"
#include "base/thread.h"
#include "http/call.h"
#include "http/http2_session.h"

#include <string.h>

/* A router on the way may forget a quiet connection, and tell nobody. */
#define IDLE_MS (90 * MS_PER_SECOND)

struct Http2Client {
    Stream *socket;
    bool secure;
    Http2Session *session;
    Latch *closing;
    ThreadGroup *thread;
};

typedef struct {
    HttpCall call;
    Http2Client *client;
    Http2Stream *stream;
    Http2Head *head;
    bool is_head;
} Call;

static void run_client(void *data)
{
    Http2Client *client = data;
    Ctx ctx = ctx_with_cancel(ctx_background(), client->closing);
    http2_session_run(client->session, &ctx, IDLE_MS);
    stream_end(client->socket);
}

Http2Client *http2_client_new(Stream *stream, bool secure, Http2Budget *budget, GError **error)
{
    Http2Client *client = g_atomic_rc_box_new(Http2Client);
    *client = (Http2Client){ stream, secure, http2_session_new(stream, budget, NULL, NULL, error),
                             latch_new(), thread_group_new() };
    if (client->session && thread_start(client->thread, "http2-client", run_client, client, error))
        return client;
    http2_client_unref(client);
    return NULL;
}

static void client_clear(void *data)
{
    Http2Client *client = data;
    latch_fire(client->closing, NULL);
    thread_group_join(client->thread);
    g_clear_pointer(&client->session, http2_session_free);
    latch_unref(client->closing);
    stream_free(client->socket);
}

void http2_client_unref(Http2Client *client)
{
    g_atomic_rc_box_release_full(client, client_clear);
}

static bool call_send(HttpCall *call, const Ctx *ctx, const HttpRequest *request, const HttpPiece *piece,
                      GError **error)
{
    Call *self = (Call *)call;
    if (!request)
        return http2_stream_send(self->stream, ctx, NULL, piece, error);

    g_auto(Http2Fields) head = { .sensitive = call->sensitive };
    http2_fields_add(&head, ":method", request->method);
    http2_fields_add(&head, ":scheme", self->client->secure ? "https" : "http");
    http2_fields_add(&head, ":authority", http_headers_get(request->headers, "Host"));
    http2_fields_add(&head, ":path", request->target);
    if (http_headers_lists(request->headers, "TE", "trailers"))
        http2_fields_add(&head, "te", "trailers");
    if (request->body_size != 0 || http_headers_get(request->headers, "Content-Length"))
        http2_fields_add_size(&head, request->body_size);
    self->is_head = strcmp(request->method, "HEAD") == 0;
    return http2_fields_add_all(&head, request->headers, error) &&
           http2_stream_send(self->stream, ctx, &head, piece, error);
}

static CallFate fate_of(Http2Stream *stream)
{
    hold_lock(&stream->session->lock);
    if (!stream->id || stream->close_code == NGHTTP2_REFUSED_STREAM)
        return CALL_UNSERVED;
    if (stream->close_code == NGHTTP2_HTTP_1_1_REQUIRED)
        return CALL_NEEDS_HTTP1;
    return stream->session->failure ? CALL_UNANSWERED : CALL_MAYBE_SERVED;
}

static bool call_receive(HttpCall *call, const Ctx *ctx, GError **error)
{
    Call *self = (Call *)call;
    g_clear_pointer(&self->head, http2_head_free);
    self->head = http2_stream_receive(self->stream, ctx, error);
    if (!self->head) {
        call->fate = fate_of(self->stream);
        return false;
    }
    const char *text = http_headers_get(&self->head->pseudo, ":status");
    guint64 status;
    if (self->head->oversized || !text || !g_ascii_string_to_unsigned(text, 10, 100, 999, &status, NULL) ||
        status == 101)
        return fail(error, BERTH_ERROR_PROTOCOL, "the response's head is too large, or has a bad status");
    bool is_empty = self->head->ends && !self->is_head;
    call->response =
        (HttpResponse){ (int)status, &self->head->fields, is_empty ? 0 : http2_head_body_size(self->head) };
    return true;
}

static ssize_t call_read(HttpCall *call, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    return http2_stream_read(((Call *)call)->stream, ctx, &call->trailers, buffer, capacity, error);
}

static Stream *call_finish(HttpCall *call)
{
    g_autofree Call *self = (Call *)call;
    http2_stream_finish(self->stream);
    g_clear_pointer(&self->head, http2_head_free);
    http_headers_clear(&call->trailers);
    http2_client_unref(self->client);
    return NULL;
}

HttpCall *http2_call_new(Http2Client *client)
{
    static const HttpCallOps ops = { call_send, call_receive, call_read, call_finish };
    Http2Session *session = client->session;
    hold_lock(&session->lock);
    if (session->failure || session->out_broken || !nghttp2_session_check_request_allowed(session->library))
        return NULL;
    Call *self = g_new(Call, 1);
    *self =
        (Call){ { &ops, .is_http2 = true }, g_atomic_rc_box_acquire(client), http2_stream_new(session, 0) };
    http2_stream_own(self->stream);
    return &self->call;
}
