#include "http/stream.h"

#include "base/cleanup.h"
#include "base/crypto.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/socket.h>

#define BUFFER_BYTES (32 * KIB)

struct Stream {
    int fd;
    char *buffer; /* NULL when empty */
    size_t start, end;
    bool wipes;

    pthread_mutex_t tls_lock; /* held for one call into OpenSSL, which never waits */
    SSL *tls;
    GError *late_failure; /* of a read that had bytes to return first */
};

typedef enum {
    TLS_HANDSHAKE,
    TLS_READ,
    TLS_WRITE,
} TlsCall;

Stream *stream_new(int fd)
{
    Stream *stream = g_new0(Stream, 1);
    stream->fd = fd;
    pthread_mutex_init(&stream->tls_lock, NULL);
    return stream;
}

void stream_wipe_buffers(Stream *stream)
{
    stream->wipes = true;
    if (stream->tls)
        SSL_set_options(stream->tls, SSL_OP_CLEANSE_PLAINTEXT);
}

static void drop_buffer(Stream *stream)
{
    if (stream->wipes && stream->buffer)
        explicit_bzero(stream->buffer, stream->end);
    g_clear_pointer(&stream->buffer, g_free);
}

void stream_free(Stream *stream)
{
    SSL_free(stream->tls);
    g_clear_error(&stream->late_failure);
    pthread_mutex_destroy(&stream->tls_lock);
    fd_close(&stream->fd);
    drop_buffer(stream);
    g_free(stream);
}

int stream_fd(const Stream *stream)
{
    return stream->fd;
}

static bool fail_tls(const SSL *tls, int outcome, GError **error)
{
    int cause = ERR_GET_REASON(ERR_peek_error());
    const char *reason = tls_take_reason();
    long verdict = SSL_get_verify_result(tls);
    if (verdict != X509_V_OK)
        return fail(
            error, BERTH_ERROR_PROTOCOL,
            "the certificate is not trusted: %s (SSL_CERT_FILE can name a file of certificates to trust)",
            X509_verify_cert_error_string(verdict));
    if (outcome != SSL_ERROR_SSL || cause == SSL_R_UNEXPECTED_EOF_WHILE_READING)
        return fail(error, BERTH_ERROR_CLOSED, "the connection was closed");
    /* What "HTTP/" looks like as a record's header depends on OpenSSL's version. */
    if (cause == SSL_R_WRONG_VERSION_NUMBER || cause == SSL_R_PACKET_LENGTH_TOO_LONG)
        return fail(error, BERTH_ERROR_PROTOCOL,
                    "the peer does not speak TLS; try http:// in place of https://");
    return fail(error, BERTH_ERROR_PROTOCOL, "TLS failed: %s", reason);
}

/* The try_ functions never wait. They return a count of bytes, or -1 with either *wait_for or *error set. */
static ssize_t try_tls(Stream *stream, TlsCall call, void *data, size_t size, short *wait_for, GError **error)
{
    hold_lock(&stream->tls_lock);
    ERR_clear_error();
    size_t done = 0;
    int result = call == TLS_READ    ? SSL_read_ex(stream->tls, data, size, &done)
                 : call == TLS_WRITE ? SSL_write_ex(stream->tls, data, size, &done)
                                     : SSL_do_handshake(stream->tls);
    if (result == 1)
        return (ssize_t)done;

    int outcome = SSL_get_error(stream->tls, result);
    if (outcome == SSL_ERROR_ZERO_RETURN && call == TLS_READ)
        return 0;
    if (outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_WANT_WRITE)
        *wait_for = outcome == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    else
        fail_tls(stream->tls, outcome, error);
    return -1;
}

static bool tls_has_more(Stream *stream)
{
    hold_lock(&stream->tls_lock);
    return SSL_has_pending(stream->tls);
}

/* OpenSSL gives one record at a time, however many it has read ahead. */
static ssize_t try_read_records(Stream *stream, char *buffer, size_t capacity, short *wait_for,
                                GError **error)
{
    if (stream->late_failure) {
        fail_with(error, stream->late_failure);
        return -1;
    }
    ssize_t total = try_tls(stream, TLS_READ, buffer, capacity, wait_for, error);
    while (total > 0 && (size_t)total < capacity && tls_has_more(stream)) {
        short unheeded = 0;
        ssize_t got = try_tls(stream, TLS_READ, buffer + total, capacity - (size_t)total, &unheeded,
                              &stream->late_failure);
        if (got <= 0)
            break;
        total += got;
    }
    return total;
}

static ssize_t try_read(Stream *stream, void *buffer, size_t capacity, short *wait_for, GError **error)
{
    if (stream->tls)
        return try_read_records(stream, buffer, capacity, wait_for, error);
    ssize_t got = read(stream->fd, buffer, capacity);
    if (got < 0 && errno == EAGAIN)
        *wait_for = POLLIN;
    else if (got < 0)
        fail_errno(error, "the connection broke");
    return got;
}

static ssize_t try_fill(Stream *stream, short *wait_for, GError **error)
{
    if (stream->buffer)
        return (ssize_t)(stream->end - stream->start);
    g_autofree char *buffer = g_malloc(BUFFER_BYTES);
    ssize_t got = try_read(stream, buffer, BUFFER_BYTES, wait_for, error);
    if (got > 0) {
        stream->buffer = g_steal_pointer(&buffer);
        stream->start = 0;
        stream->end = (size_t)got;
    }
    return got;
}

static bool tls_complete(Stream *stream, const Ctx *ctx, TlsCall call, void *data, size_t size,
                         GError **error)
{
    for (;;) {
        short wait_for = 0;
        if (try_tls(stream, call, data, size, &wait_for, error) >= 0)
            return true;
        if (!wait_for || !ctx_wait_fd(ctx, stream->fd, wait_for, error))
            return false;
    }
}

bool stream_handshake(Stream *stream, const Ctx *ctx, TlsSession *session, GError **error)
{
    stream->tls = session;
    if (!SSL_set_fd(session, stream->fd))
        return fail(error, BERTH_ERROR_INTERNAL, "cannot set up TLS: %s", tls_take_reason());
    return tls_complete(stream, ctx, TLS_HANDSHAKE, NULL, 0, error);
}

bool stream_accept_tls(Stream *stream, const Ctx *ctx, TlsConfig *config, bool allows_http2, GError **error)
{
    if (!ctx_wait_fd(ctx, stream->fd, POLLIN, error))
        return false;
    uint8_t first;
    if (recv(stream->fd, &first, 1, MSG_PEEK) == 1 && first != SSL3_RT_HANDSHAKE)
        return fail(error, BERTH_ERROR_UNSUPPORTED, "this port speaks TLS; use https:// in place of http://");

    TlsSession *session = tls_session_new_server(config, error);
    if (session && allows_http2)
        tls_session_allow_http2(session);
    return session && stream_handshake(stream, ctx, session, error);
}

bool stream_connect_tls(Stream *stream, const Ctx *ctx, TlsConfig *config, const char *host, GError **error)
{
    TlsSession *session = tls_session_new_client(config, host, NULL, error);
    return session && stream_handshake(stream, ctx, session, error);
}

char *stream_protocol(const Stream *stream)
{
    const uint8_t *name = NULL;
    unsigned size = 0;
    if (stream->tls)
        SSL_get0_alpn_selected(stream->tls, &name, &size);
    return g_strndup(name ? (const char *)name : "", size);
}

const char *stream_distrust(const Stream *stream)
{
    long verdict = stream->tls ? SSL_get_verify_result(stream->tls) : X509_V_OK;
    return verdict == X509_V_OK ? NULL : X509_verify_cert_error_string(verdict);
}

ssize_t stream_peek(Stream *stream, const Ctx *ctx, const char **data, GError **error)
{
    /* A peer that always has more to send must not outlast the Ctx. */
    if (!stream->buffer && !ctx_check(ctx, error))
        return -1;
    for (;;) {
        short wait_for = 0;
        ssize_t got = try_fill(stream, &wait_for, error);
        *data = got > 0 ? stream->buffer + stream->start : NULL;
        if (!wait_for || !ctx_wait_fd(ctx, stream->fd, wait_for, error))
            return got;
    }
}

void stream_consume(Stream *stream, size_t size)
{
    g_assert(size <= stream->end - stream->start);
    stream->start += size;
    if (stream->start == stream->end)
        drop_buffer(stream);
}

ssize_t stream_try_read(Stream *stream, void *buffer, size_t capacity, short *wait_for, GError **error)
{
    g_assert(capacity > 0);
    if (!stream->buffer)
        return try_read(stream, buffer, capacity, wait_for, error);
    size_t size = MIN(capacity, stream->end - stream->start);
    memcpy(buffer, stream->buffer + stream->start, size);
    stream_consume(stream, size);
    return (ssize_t)size;
}

static ssize_t read_fresh(Stream *stream, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    if (!ctx_check(ctx, error))
        return -1;
    for (;;) {
        short wait_for = 0;
        ssize_t got = try_read(stream, buffer, capacity, &wait_for, error);
        if (!wait_for || !ctx_wait_fd(ctx, stream->fd, wait_for, error))
            return got;
    }
}

ssize_t stream_read(Stream *stream, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    g_assert(capacity > 0);
    short unheeded = 0;
    return stream->buffer ? stream_try_read(stream, buffer, capacity, &unheeded, error)
                          : read_fresh(stream, ctx, buffer, capacity, error);
}

ssize_t stream_peek_more(Stream *stream, const Ctx *ctx, const char **data, GError **error)
{
    if (!stream->buffer)
        return stream_peek(stream, ctx, data, error);
    stream->buffer = g_realloc(stream->buffer, stream->end + BUFFER_BYTES);
    ssize_t got = read_fresh(stream, ctx, stream->buffer + stream->end, BUFFER_BYTES, error);
    if (got <= 0)
        return got;
    stream->end += (size_t)got;
    return stream_peek(stream, ctx, data, error);
}

bool stream_await(Stream *stream, const Ctx *ctx)
{
    /* OpenSSL may hold bytes of which the socket shows no sign. */
    if (!stream->buffer && !stream->tls && !ctx_wait_fd(ctx, stream->fd, POLLIN, NULL))
        return false;
    const char *data;
    return stream_peek(stream, ctx, &data, NULL) > 0;
}

bool stream_is_readable(Stream *stream)
{
    short wait_for = 0;
    try_fill(stream, &wait_for, NULL);
    return !wait_for;
}

/* Several records cost the kernel far less as one large segment than as one each. */
static void cork(const Stream *stream, size_t size, int on)
{
    if (size > 2UL * SSL3_RT_MAX_PLAIN_LENGTH)
        setsockopt(stream->fd, IPPROTO_TCP, TCP_CORK, &on, sizeof on);
}

/* Gathers the parts into full records, since each call to OpenSSL makes a record and a system call. */
static bool write_tls(Stream *stream, const Ctx *ctx, const struct iovec *parts, size_t count, size_t left,
                      GError **error)
{
    size_t capacity = MIN(left, SSL3_RT_MAX_PLAIN_LENGTH), used = 0;
    auto_wiped char *record = g_malloc(capacity);
    for (size_t i = 0; i < count; i++) {
        for (size_t done = 0; done < parts[i].iov_len;) {
            char *from = (char *)parts[i].iov_base + done;
            size_t size = MIN(parts[i].iov_len - done, capacity - used);
            if (size < capacity) {
                memcpy(record + used, from, size);
                from = record;
            }
            done += size;
            used += size;
            left -= size;
            if (used < capacity && left > 0)
                break;
            if (!tls_complete(stream, ctx, TLS_WRITE, from, used, error))
                return false;
            used = 0;
        }
    }
    return true;
}

ssize_t stream_try_write(Stream *stream, const void *data, size_t size, short *wait_for, GError **error)
{
    if (stream->tls) {
        cork(stream, size, true);
        ssize_t taken = try_tls(stream, TLS_WRITE, (void *)data, size, wait_for, error);
        cork(stream, size, false);
        return taken;
    }
    ssize_t sent = write(stream->fd, data, size);
    if (sent < 0 && errno == EAGAIN)
        *wait_for = POLLOUT;
    else if (sent < 0)
        fail_errno(error, "the connection broke");
    return sent;
}

bool stream_write(Stream *stream, const Ctx *ctx, struct iovec *parts, size_t count, GError **error)
{
    if (!stream->tls)
        return io_writev_all(ctx, stream->fd, parts, count, error);
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].iov_len;
    cork(stream, size, true);
    bool written = write_tls(stream, ctx, parts, count, size, error);
    cork(stream, size, false);
    return written;
}

void stream_end(Stream *stream)
{
    if (stream->tls) {
        hold_lock(&stream->tls_lock);
        SSL_shutdown(stream->tls);
        ERR_clear_error();
    }
    shutdown(stream->fd, SHUT_WR);
}

void stream_linger(Stream *stream, const Ctx *ctx, int64_t quiet_ms)
{
    g_autofree char *dropped = g_malloc(BUFFER_BYTES);
    for (;;) {
        Ctx quiet = ctx_with_timeout(ctx, quiet_ms);
        if (io_read_some(&quiet, stream->fd, dropped, BUFFER_BYTES, NULL) <= 0)
            return;
    }
}

void stream_abort(Stream *stream)
{
    const struct linger reset = { .l_onoff = 1, .l_linger = 0 };
    setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
}
