/* The host's end of a socket that carries frames. One thread may send while another receives. */
#pragma once

#include "base/ctx.h"
#include "wire/codec.h"

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Codec, codec_clear)

typedef struct Channel Channel;

/* Takes the socket, which must be non-blocking. */
Channel *channel_new(int fd);
void channel_free(Channel *channel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Channel, channel_free)

int channel_fd(const Channel *channel);

/* `func` is NULL for an empty body. Fails with TOO_LARGE, having sent nothing, over FRAME_MAX_BYTES. */
bool channel_send(Channel *channel, const Ctx *ctx, uint8_t type, CodecFunc *func, const void *message,
                  GError **error);
/* A frame whose body is these bytes. */
bool channel_send_bytes(Channel *channel, const Ctx *ctx, uint8_t type, const void *data, size_t size,
                        GError **error);
/* An empty frame with a copy of `fd` beside it. Unix sockets only. */
bool channel_send_fd(Channel *channel, const Ctx *ctx, uint8_t type, int fd, GError **error);

/* The frame is valid until the next call. Fails with CLOSED or PROTOCOL. After a TIMEOUT it can be called
 * again, and nothing is lost. */
bool channel_receive(Channel *channel, const Ctx *ctx, Frame *frame, GError **error);
/* The descriptor that came with the last frame, now the caller's, or -1. */
int channel_take_fd(Channel *channel);
/* True if the peer has sent something, or closed, since the last frame that was received. Does not wait. */
bool channel_has_input(const Channel *channel);
/* Gives back the receive buffer, before a long rest. The last frame is then no longer valid. */
void channel_trim(Channel *channel);

/* Fails with PROTOCOL unless the frame has this type and decodes. `func` is NULL for an empty body. */
bool frame_expect(const Frame *frame, uint8_t type, CodecFunc *func, void *message, GError **error);

/* Packs a NULL-terminated array, or NULL, into `storage`, which the list then points into. */
StringList string_list_pack(GString *storage, const char *const *strings);
