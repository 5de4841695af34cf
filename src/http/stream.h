/* A buffered byte stream over a non-blocking socket, plain or TLS.
 *
 * One thread may read while another writes. It holds a buffer only while there are bytes in it, so a quiet
 * connection costs little. SIGPIPE must be ignored. */
#pragma once

#include "base/io.h"
#include "http/tls.h"

typedef struct Stream Stream;

/* Takes the socket. */
Stream *stream_new(int fd);
void stream_free(Stream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, stream_free)
int stream_fd(const Stream *stream);

/* Handshakes, made before anything is read. Both fail with PROTOCOL. A client that opens with something
 * other than TLS fails with UNSUPPORTED instead, and the stream stays plain so that it can be told. */
bool stream_accept_tls(Stream *stream, const Ctx *ctx, TlsConfig *config, GError **error);
/* The certificate must be for `host`, a name or an IP address. */
bool stream_connect_tls(Stream *stream, const Ctx *ctx, TlsConfig *config, const char *host, GError **error);

/* Lends at least one byte until stream_consume(). Returns how many, 0 at the end of the stream, or -1. */
ssize_t stream_peek(Stream *stream, const Ctx *ctx, const char **data, GError **error);
void stream_consume(Stream *stream, size_t size);
/* At least one byte, 0 at the end of the stream, or -1. */
ssize_t stream_read(Stream *stream, const Ctx *ctx, void *buffer, size_t capacity, GError **error);
/* Waits for bytes that are not expected yet, with one system call fewer than a read. False if none come. */
bool stream_await(Stream *stream, const Ctx *ctx);
/* Whether a read would return at once: with bytes, the end of the stream or an error. */
bool stream_is_readable(Stream *stream);

/* Sends the parts together, and changes them as it goes. After a failure nothing more can be written. */
bool stream_write(Stream *stream, const Ctx *ctx, struct iovec *parts, size_t count, GError **error);

/* The rest need the stream to themselves. This one tells the peer that nothing more will be written. */
void stream_end(Stream *stream);
/* Then drops what the peer still sends, until it closes, pauses for `quiet_ms`, or the Ctx ends. Closing a
 * socket that has unread input resets it, which can destroy an answer that the peer has not yet read. */
void stream_linger(Stream *stream, const Ctx *ctx, int64_t quiet_ms);
/* Makes stream_free() reset the connection, so that the peer cannot take it for a proper end. */
void stream_abort(Stream *stream);
