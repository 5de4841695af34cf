/* What the library reports as it parses and writes frames. All of it runs with the session's lock held. */
#include "http/http2_session.h"

#include <string.h>

/* What HTTP/2 counts for each field besides its text. */
#define FIELD_OVERHEAD_BYTES 32
#define UNREAD_HEADS_MAX 8

static Http2Stream *find(Http2Session *session, int32_t id)
{
    return g_hash_table_lookup(session->streams, GINT_TO_POINTER(id));
}

static int on_begin_headers(nghttp2_session *library, const nghttp2_frame *frame, void *data)
{
    bool opens = frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
    Http2Stream *stream =
        opens ? http2_stream_new(data, frame->hd.stream_id) : find(data, frame->hd.stream_id);
    if (stream) {
        g_clear_pointer(&stream->arriving, http2_head_free);
        stream->arriving = g_new0(Http2Head, 1);
    }
    return 0;
}

static void add_field(HttpHeaders *fields, const char *name, const char *value)
{
    /* HTTP/2 splits the cookies up, and HTTP/1 wants them in one field. */
    const char *cookies = strcmp(name, "cookie") == 0 ? http_headers_get(fields, name) : NULL;
    g_autofree char *whole = cookies ? g_strconcat(cookies, "; ", value, NULL) : g_strdup(value);
    if (cookies)
        http_headers_remove(fields, name);
    http_headers_add(fields, name, g_strstrip(whole));
}

static int on_header(nghttp2_session *library, const nghttp2_frame *frame, const uint8_t *raw_name,
                     size_t name_size, const uint8_t *raw_value, size_t value_size, uint8_t flags, void *data)
{
    Http2Stream *stream = find(data, frame->hd.stream_id);
    if (!stream || !stream->arriving)
        return 0;
    const char *name = (const char *)raw_name, *value = (const char *)raw_value;
    bool pseudo = name[0] == ':';
    if (!http_is_token(name + pseudo, name_size - pseudo) || !http_is_field_value(value, value_size))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;

    Http2Head *head = stream->arriving;
    head->bytes += name_size + value_size + FIELD_OVERHEAD_BYTES;
    head->oversized |= head->bytes > HTTP_HEAD_MAX_BYTES || head->fields.count == HTTP_HEADERS_MAX;
    if (!head->oversized)
        add_field(pseudo ? &head->pseudo : &head->fields, name, value);
    return head->bytes > 4 * HTTP_HEAD_MAX_BYTES ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

/* Some versions of the library would drop the field and go on. */
static int on_invalid_header(nghttp2_session *library, const nghttp2_frame *frame, const uint8_t *name,
                             size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                             void *data)
{
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

/* Returns the code to reset the stream with, or 0. */
static uint32_t take_head(Http2Stream *stream)
{
    g_autoptr(Http2Head) head = g_steal_pointer(&stream->arriving);
    if (stream->has_final_head) {
        stream->trailers = head->fields;
        head->fields = (HttpHeaders){ 0 };
        return head->oversized ? NGHTTP2_ENHANCE_YOUR_CALM : 0;
    }
    const char *status = http_headers_get(&head->pseudo, ":status");
    stream->has_final_head = !status || status[0] != '1';
    if (stream->has_final_head || stream->heads.length < UNREAD_HEADS_MAX)
        g_queue_push_tail(&stream->heads, g_steal_pointer(&head));

    Http2Session *session = stream->session;
    if (!session->on_request || session->on_request(session->data, stream))
        return 0;
    /* The stream stays until its reset is sent, which a client that does not read puts off for ever. */
    g_queue_clear_full(&stream->heads, (GDestroyNotify)http2_head_free);
    return NGHTTP2_REFUSED_STREAM;
}

static int on_frame_received(nghttp2_session *library, const nghttp2_frame *frame, void *data)
{
    Http2Stream *stream = find(data, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    bool ends = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (frame->hd.type == NGHTTP2_HEADERS && stream->arriving) {
        stream->arriving->ends = ends;
        uint32_t refusal = take_head(stream);
        if (refusal) {
            nghttp2_submit_rst_stream(library, 0, stream->id, refusal);
            return 0;
        }
    }
    stream->received_end |= ends;
    http2_waiter_wake(&stream->reader);
    return 0;
}

static int on_data(nghttp2_session *library, uint8_t flags, int32_t id, const uint8_t *bytes, size_t size,
                   void *data)
{
    nghttp2_session_consume_connection(library, size);
    Http2Stream *stream = find(data, id);
    if (stream && stream->owned)
        http2_stream_store(stream, bytes, size);
    return 0;
}

static int on_close(nghttp2_session *library, int32_t id, uint32_t code, void *data)
{
    Http2Stream *stream = find(data, id);
    if (stream && stream->owned)
        http2_stream_mark_closed(stream, code);
    else if (stream)
        http2_stream_free(stream);
    return 0;
}

static int on_frame_sent(nghttp2_session *library, const nghttp2_frame *frame, void *data)
{
    Http2Stream *stream = find(data, frame->hd.stream_id);
    if (stream && (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
        (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)) {
        stream->sent_end = true;
        http2_waiter_wake(&stream->writer);
    }
    return 0;
}

/* Its writer would otherwise wait for ever. */
static int on_frame_not_sent(nghttp2_session *library, const nghttp2_frame *frame, int cause, void *data)
{
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat != NGHTTP2_HCAT_REQUEST &&
        nghttp2_session_find_stream(library, frame->hd.stream_id))
        nghttp2_submit_rst_stream(library, 0, frame->hd.stream_id, NGHTTP2_INTERNAL_ERROR);
    return 0;
}

static void append(Http2Session *session, const void *bytes, size_t size)
{
    if (!session->out)
        session->out = g_malloc(HTTP2_WRITE_BYTES + HTTP2_FRAME_HEADER_BYTES + HTTP2_FRAME_BYTES);
    memcpy(session->out + session->out_size, bytes, size);
    session->out_size += size;
}

static ssize_t write_bytes(nghttp2_session *library, const uint8_t *bytes, size_t size, int flags, void *data)
{
    Http2Session *session = data;
    if (session->out_size >= HTTP2_WRITE_BYTES)
        return NGHTTP2_ERR_WOULDBLOCK;
    size = MIN(size, HTTP2_WRITE_BYTES - session->out_size);
    append(session, bytes, size);
    return (ssize_t)size;
}

/* It never puts a frame off, since the bytes are only borrowed. So it pauses while there is room for one. */
static int write_data(nghttp2_session *library, nghttp2_frame *frame, const uint8_t *header, size_t size,
                      nghttp2_data_source *source, void *data)
{
    Http2Session *session = data;
    Http2Stream *stream = find(session, frame->hd.stream_id);
    g_assert(size <= HTTP2_FRAME_BYTES && session->out_size <= HTTP2_WRITE_BYTES);
    append(session, header, HTTP2_FRAME_HEADER_BYTES);
    if (size > 0) {
        append(session, stream->sending.data, size);
        stream->sending.data = (const uint8_t *)stream->sending.data + size;
        stream->sending.size -= size;
    }
    if (stream->sending.size == 0)
        http2_waiter_wake(&stream->writer);
    return session->out_size >= HTTP2_WRITE_BYTES ? NGHTTP2_ERR_PAUSE : 0;
}

nghttp2_session_callbacks *http2_callbacks_new(void)
{
    nghttp2_session_callbacks *callbacks = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        g_error("out of memory");
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_not_sent);
    nghttp2_session_callbacks_set_send_callback(callbacks, write_bytes);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, write_data);
    return callbacks;
}
