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
bool stream_accept_tls(Stream *stream, const Ctx *ctx, TlsConfig *config, bool allows_http2, GError **error);
/* The certificate must be for `host`, a name or an IP address. */
bool stream_connect_tls(Stream *stream, const Ctx *ctx, TlsConfig *config, const char *host, GError **error);
/* The same with a session that the caller has prepared, which it takes. */
bool stream_handshake(Stream *stream, const Ctx *ctx, TlsSession *session, GError **error);
/* After any handshake: leaves no copy of what is read from now on, unless by stream_peek_more(). */
void stream_wipe_buffers(Stream *stream);
/* What ALPN settled on, or "". */
char *stream_protocol(const Stream *stream);
/* After a failed handshake: what was wrong with the peer's certificate, or NULL. */
const char *stream_distrust(const Stream *stream);

/* Lends at least one byte until stream_consume(). Returns how many, 0 at the end of the stream, or -1. */
ssize_t stream_peek(Stream *stream, const Ctx *ctx, const char **data, GError **error);
/* Waits for more bytes than are lent now, which must be under 1 MiB, and lends them all. */
ssize_t stream_peek_more(Stream *stream, const Ctx *ctx, const char **data, GError **error);
void stream_consume(Stream *stream, size_t size);
/* At least one byte, 0 at the end of the stream, or -1. */
ssize_t stream_read(Stream *stream, const Ctx *ctx, void *buffer, size_t capacity, GError **error);
/* Waits for bytes that are not expected yet, with one system call fewer than a read. False if none come. */
bool stream_await(Stream *stream, const Ctx *ctx);
/* Whether a read would return at once: with bytes, the end of the stream or an error. */
bool stream_is_readable(Stream *stream);

/* Sends the parts together, and changes them as it goes. After a failure nothing more can be written. */
bool stream_write(Stream *stream, const Ctx *ctx, struct iovec *parts, size_t count, GError **error);

/* These two never wait: where they would, they return -1 and put the poll events into *wait_for, which starts
 * as 0. After that a write must be repeated with the same arguments. */
ssize_t stream_try_read(Stream *stream, void *buffer, size_t capacity, short *wait_for, GError **error);
ssize_t stream_try_write(Stream *stream, const void *data, size_t size, short *wait_for, GError **error);

/* Tells the peer that nothing more will be written. */
void stream_end(Stream *stream);
/* The rest need the stream to themselves. After the end, this drops what the peer still sends, until it
 * closes, pauses for `quiet_ms`, or the Ctx ends. Closing a socket that has unread input resets it, which can
 * destroy an answer that the peer has not yet read. */
void stream_linger(Stream *stream, const Ctx *ctx, int64_t quiet_ms);
/* Makes stream_free() reset the connection, so that the peer cannot take it for a proper end. */
void stream_abort(Stream *stream);
