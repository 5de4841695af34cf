#include "http/http2_session.h"

#include "base/cleanup.h"

#include <inttypes.h>
#include <string.h>

#define WINDOW_MAX_BYTES (4 * MIB)
#define WINDOW_GROWTH 4

typedef struct {
    size_t start, end;
    uint8_t bytes[HTTP2_FRAME_BYTES];
} Block;

void http2_head_free(Http2Head *head)
{
    http_headers_clear(&head->pseudo);
    http_headers_clear(&head->fields);
    g_free(head);
}

int64_t http2_head_body_size(const Http2Head *head)
{
    const char *length = http_headers_get(&head->fields, "content-length");
    guint64 size;
    return length && g_ascii_string_to_unsigned(length, 10, 0, INT64_MAX, &size, NULL) ? (int64_t)size
                                                                                       : HTTP_SIZE_UNKNOWN;
}

void http2_fields_add(Http2Fields *fields, const char *name, const char *value)
{
    if (fields->count % 32 == 0)
        fields->pairs = g_renew(nghttp2_nv, fields->pairs, fields->count + 32);
    /* The library lowers the name's case as it copies it. */
    fields->pairs[fields->count++] =
        (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                      fields->sensitive ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE };
}

bool http2_fields_add_all(Http2Fields *fields, const HttpHeaders *headers, GError **error)
{
    for (size_t i = 0; headers && i < headers->count; i++) {
        const char *name = headers->fields[i].name, *value = headers->fields[i].value;
        if (!http_is_token(name, strlen(name)) || !http_is_field_value(value, strlen(value)))
            return fail(error, BERTH_ERROR_INVALID, "a header holds characters that HTTP forbids");
        if (!http_is_hop_field(NULL, name) && g_ascii_strcasecmp(name, "Host") != 0 &&
            g_ascii_strcasecmp(name, "Content-Length") != 0)
            http2_fields_add(fields, name, value);
    }
    return true;
}

void http2_fields_add_size(Http2Fields *fields, int64_t body_size)
{
    if (body_size == HTTP_SIZE_UNKNOWN)
        return;
    g_snprintf(fields->size_text, sizeof fields->size_text, "%" PRId64, body_size);
    http2_fields_add(fields, "content-length", fields->size_text);
}

void http2_fields_clear(Http2Fields *fields)
{
    g_clear_pointer(&fields->pairs, g_free);
}

Http2Stream *http2_stream_new(Http2Session *session, int32_t id)
{
    Http2Stream *stream = g_new(Http2Stream, 1);
    *stream = (Http2Stream){
        .session = session,
        .id = id,
        .window_bytes = NGHTTP2_INITIAL_WINDOW_SIZE,
        .reader.bell.fd = -1,
        .writer.bell.fd = -1,
    };
    if (id)
        g_hash_table_insert(session->streams, GINT_TO_POINTER(id), stream);
    return stream;
}

void http2_stream_own(Http2Stream *stream)
{
    stream->owned = true;
    stream->session->owned_count++;
}

void http2_stream_free(Http2Stream *stream)
{
    Http2Session *session = stream->session;
    g_hash_table_remove(session->streams, GINT_TO_POINTER(stream->id));
    if (stream->owned && --session->owned_count == 0)
        session->idle_since_us = clock_monotonic_us();
    session->budget->window_bytes += stream->window_bytes - NGHTTP2_INITIAL_WINDOW_SIZE;
    g_clear_pointer(&stream->aborted, latch_unref);
    g_clear_pointer(&stream->arriving, http2_head_free);
    g_queue_clear_full(&stream->heads, (GDestroyNotify)http2_head_free);
    g_queue_clear_full(&stream->blocks, g_free);
    http_headers_clear(&stream->trailers);
    bell_clear(&stream->reader.bell);
    bell_clear(&stream->writer.bell);
    g_free(stream);
}

void http2_stream_finish(Http2Stream *stream)
{
    Http2Session *session = stream->session;
    hold_lock(&session->lock);
    /* A server that has said all it has to say may ask for no more of the request. */
    uint32_t code = !session->on_request ? NGHTTP2_CANCEL
                    : stream->sent_end   ? NGHTTP2_NO_ERROR
                                         : NGHTTP2_INTERNAL_ERROR;
    if (stream->id && !stream->closed)
        nghttp2_submit_rst_stream(session->library, 0, stream->id, code);
    http2_stream_free(stream);
    http2_session_flush(session);
    if (session->ends_when_idle)
        bell_ring(&session->bell);
}

void http2_waiter_wake(Http2Waiter *waiter)
{
    if (waiter->waits)
        bell_ring(&waiter->bell);
    waiter->waits = false;
}

/* Lets go of the lock meanwhile. */
static bool await(Http2Stream *stream, Http2Waiter *waiter, const Ctx *ctx, GError **error)
{
    if (!ctx_check(ctx, error) || (waiter->bell.fd < 0 && !bell_init(&waiter->bell, error)))
        return false;
    waiter->waits = true;
    pthread_mutex_unlock(&stream->session->lock);
    bool rung = bell_await(&waiter->bell, ctx, error);
    pthread_mutex_lock(&stream->session->lock);
    waiter->waits = false;
    return rung;
}

static bool check_open(const Http2Stream *stream, GError **error)
{
    const GError *failure = stream->session->failure;
    if (failure)
        return fail(error, BERTH_ERROR_CLOSED, "%s", failure->message);
    return !stream->closed || fail(error, BERTH_ERROR_CLOSED, "the HTTP/2 stream was reset with %s",
                                   nghttp2_http2_strerror(stream->close_code));
}

void http2_stream_mark_closed(Http2Stream *stream, uint32_t code)
{
    if (stream->closed)
        return;
    stream->closed = true;
    stream->close_code = code;
    if (stream->aborted && !stream->sent_end) {
        g_autoptr(GError) cause = NULL;
        check_open(stream, &cause);
        latch_fire(stream->aborted, cause);
    }
    http2_waiter_wake(&stream->reader);
    http2_waiter_wake(&stream->writer);
}

Http2Head *http2_stream_receive(Http2Stream *stream, const Ctx *ctx, GError **error)
{
    hold_lock(&stream->session->lock);
    while (g_queue_is_empty(&stream->heads))
        if (!check_open(stream, error) || !await(stream, &stream->reader, ctx, error))
            return NULL;
    return g_queue_pop_head(&stream->heads);
}

void http2_stream_store(Http2Stream *stream, const uint8_t *data, size_t size)
{
    while (size > 0) {
        Block *block = g_queue_peek_tail(&stream->blocks);
        if (!block || block->end == sizeof block->bytes) {
            block = g_new(Block, 1);
            block->start = block->end = 0;
            g_queue_push_tail(&stream->blocks, block);
        }
        size_t part = MIN(size, sizeof block->bytes - block->end);
        memcpy(block->bytes + block->end, data, part);
        block->end += part;
        data += part;
        size -= part;
    }
}

static size_t take_stored(Http2Stream *stream, uint8_t *buffer, size_t capacity)
{
    size_t size = 0;
    for (Block *block; size < capacity && (block = g_queue_peek_head(&stream->blocks));) {
        size_t part = MIN(capacity - size, block->end - block->start);
        memcpy(buffer + size, block->bytes + block->start, part);
        size += part;
        block->start += part;
        if (block->start == block->end)
            g_free(g_queue_pop_head(&stream->blocks));
    }
    return size;
}

/* A reader that keeps up is limited by the window. The less of the budget is left, the less one may take. */
static void widen_window(Http2Stream *stream)
{
    Http2Session *session = stream->session;
    int64_t more = (int64_t)stream->window_bytes * (WINDOW_GROWTH - 1);
    if (stream->taken_bytes < stream->window_bytes / 2 || !g_queue_is_empty(&stream->blocks) ||
        (uint64_t)(stream->window_bytes + more) > WINDOW_MAX_BYTES ||
        session->budget->window_bytes < more * 8)
        return;
    session->budget->window_bytes -= more;
    stream->window_bytes += (int32_t)more;
    stream->taken_bytes = 0;
    nghttp2_session_set_local_window_size(session->library, 0, stream->id, stream->window_bytes);
}

ssize_t http2_stream_read(Http2Stream *stream, const Ctx *ctx, HttpHeaders *trailers, void *buffer,
                          size_t capacity, GError **error)
{
    Http2Session *session = stream->session;
    hold_lock(&session->lock);
    while (g_queue_is_empty(&stream->blocks) && !stream->received_end)
        if (!check_open(stream, error) || !await(stream, &stream->reader, ctx, error))
            return -1;

    size_t size = take_stored(stream, buffer, capacity);
    if (size == 0) {
        http_headers_add_all(trailers, &stream->trailers);
        http_headers_clear(&stream->trailers);
    } else if (!stream->received_end && !stream->closed) {
        stream->taken_bytes += (int64_t)size;
        nghttp2_session_consume_stream(session->library, stream->id, size);
        widen_window(stream);
        http2_session_flush(session);
    }
    return (ssize_t)size;
}

static bool has_trailers(const HttpPiece *piece)
{
    return piece->trailers && piece->trailers->count > 0;
}

/* Tells the library how much of the writer's piece goes into the next frame. */
static ssize_t offer_data(nghttp2_session *library, int32_t id, uint8_t *unused, size_t capacity,
                          uint32_t *flags, nghttp2_data_source *source, void *data)
{
    const Http2Session *session = data;
    const Http2Stream *stream = g_hash_table_lookup(session->streams, GINT_TO_POINTER(id));
    if (!stream || (stream->sending.size == 0 && !stream->sending.last))
        return NGHTTP2_ERR_DEFERRED;

    const HttpPiece *piece = &stream->sending;
    size_t size = MIN(piece->size, capacity);
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (!piece->last || size < piece->size)
        return (ssize_t)size;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (has_trailers(piece)) {
        g_auto(Http2Fields) fields = { 0 };
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (!http2_fields_add_all(&fields, piece->trailers, NULL) ||
            nghttp2_submit_trailer(library, id, fields.pairs, fields.count) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (ssize_t)size;
}

static bool submit_head(Http2Stream *stream, const Http2Fields *head, const HttpPiece *piece, GError **error)
{
    Http2Session *session = stream->session;
    const nghttp2_data_provider provider = { .read_callback = offer_data };
    const nghttp2_data_provider *body =
        piece->last && !piece->size && !has_trailers(piece) ? NULL : &provider;
    int result = session->on_request
                     ? nghttp2_submit_response(session->library, stream->id, head->pairs, head->count, body)
                     : nghttp2_submit_request(session->library, NULL, head->pairs, head->count, body, NULL);
    if (result < 0)
        return fail(error, BERTH_ERROR_CLOSED, "HTTP/2 failed: %s", nghttp2_strerror(result));
    if (!session->on_request) {
        stream->id = result;
        g_hash_table_insert(session->streams, GINT_TO_POINTER(result), stream);
    }
    return true;
}

bool http2_stream_send(Http2Stream *stream, const Ctx *ctx, const Http2Fields *head, const HttpPiece *piece,
                       GError **error)
{
    Http2Session *session = stream->session;
    hold_lock(&session->lock);
    if (!check_open(stream, error) || (head && !submit_head(stream, head, piece, error)))
        return false;
    stream->sending = *piece;
    if (!head)
        nghttp2_session_resume_data(session->library, stream->id);
    http2_session_flush(session);

    bool sent = true;
    while (sent && (stream->sending.size > 0 || (piece->last && !stream->sent_end)))
        sent = check_open(stream, error) && await(stream, &stream->writer, ctx, error);
    stream->sending = (HttpPiece){ 0 };
    return sent;
}
