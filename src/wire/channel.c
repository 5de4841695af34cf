#include "wire/channel.h"

#include "base/cleanup.h"
#include "base/io.h"

#include <string.h>
#include <sys/socket.h>

#define BUFFER_MIN_BYTES 4096

struct Channel {
    int fd;
    int received_fd;
    uint8_t *buffer;
    size_t start, end, capacity; /* bytes from start to end are received but not yet handed out */
};

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} OneFd;

Channel *channel_new(int fd)
{
    Channel *channel = g_new0(Channel, 1);
    channel->fd = fd;
    channel->received_fd = -1;
    return channel;
}

void channel_free(Channel *channel)
{
    fd_close(&channel->fd);
    fd_close(&channel->received_fd);
    g_free(channel->buffer);
    g_free(channel);
}

int channel_fd(const Channel *channel)
{
    return channel->fd;
}

bool channel_send(Channel *channel, const Ctx *ctx, uint8_t type, CodecFunc *func, const void *message,
                  GError **error)
{
    g_auto(Codec) writer = codec_writer();
    if (!frame_encode(&writer, type, func, message))
        return fail(error, BERTH_ERROR_TOO_LARGE, "the request takes more than %lu bytes", FRAME_MAX_BYTES);
    return io_write_all(ctx, channel->fd, writer.out, writer.used, error);
}

bool channel_send_bytes(Channel *channel, const Ctx *ctx, uint8_t type, const void *data, size_t size,
                        GError **error)
{
    g_assert(size <= FRAME_MAX_BYTES);
    uint8_t header[FRAME_HEADER_BYTES];
    frame_header_encode(header, type, (uint32_t)size);
    struct iovec parts[] = { { header, sizeof header }, { (void *)data, size } };
    return io_writev_all(ctx, channel->fd, parts, G_N_ELEMENTS(parts), error);
}

bool channel_send_fd(Channel *channel, const Ctx *ctx, uint8_t type, int fd, GError **error)
{
    uint8_t header[FRAME_HEADER_BYTES];
    frame_header_encode(header, type, 0);
    OneFd control = { .space = { 0 } };
    control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof fd),
                                       .cmsg_level = SOL_SOCKET,
                                       .cmsg_type = SCM_RIGHTS };
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct iovec part = { header, sizeof header };
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control
    };
    /* A Unix socket takes a message this small whole or not at all. */
    while (sendmsg(channel->fd, &message, MSG_NOSIGNAL) < 0) {
        if (errno != EAGAIN && errno != EINTR)
            return fail_errno(error, "cannot pass a descriptor");
        if (!ctx_wait_fd(ctx, channel->fd, POLLOUT, error))
            return false;
    }
    return true;
}

/* One recvmsg(). The control buffer has room for one descriptor, so the kernel drops any others. */
static ssize_t receive_some(Channel *channel)
{
    OneFd control;
    struct iovec part = { channel->buffer + channel->end, channel->capacity - channel->end };
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_LEN(sizeof(int))
    };
    ssize_t got = recvmsg(channel->fd, &message, MSG_CMSG_CLOEXEC);
    struct cmsghdr *extra = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (extra && extra->cmsg_type == SCM_RIGHTS && extra->cmsg_len == CMSG_LEN(sizeof(int))) {
        fd_close(&channel->received_fd);
        memcpy(&channel->received_fd, CMSG_DATA(extra), sizeof(int));
    }
    return got;
}

/* Receives until `wanted` bytes are buffered. */
static bool fill(Channel *channel, const Ctx *ctx, size_t wanted, GError **error)
{
    if (channel->start > 0 && channel->capacity - channel->start < wanted) {
        memmove(channel->buffer, channel->buffer + channel->start, channel->end - channel->start);
        channel->end -= channel->start;
        channel->start = 0;
    }
    if (channel->capacity < wanted) {
        channel->capacity = wanted + BUFFER_MIN_BYTES;
        channel->buffer = g_realloc(channel->buffer, channel->capacity);
    }
    while (channel->end - channel->start < wanted) {
        ssize_t got = receive_some(channel);
        if (got > 0)
            channel->end += (size_t)got;
        else if (got == 0)
            return fail(error, BERTH_ERROR_CLOSED, "the connection was closed");
        else if (errno != EAGAIN && errno != EINTR)
            return fail_errno(error, "read");
        else if (!ctx_wait_fd(ctx, channel->fd, POLLIN, error))
            return false;
    }
    return true;
}

bool channel_receive(Channel *channel, const Ctx *ctx, Frame *frame, GError **error)
{
    if (!ctx_check(ctx, error) || !fill(channel, ctx, FRAME_HEADER_BYTES, error))
        return false;
    uint32_t size;
    if (!frame_header_decode(channel->buffer + channel->start, &frame->type, &size))
        return fail(error, BERTH_ERROR_PROTOCOL, "a frame of %u bytes is over the limit", size);
    if (!fill(channel, ctx, FRAME_HEADER_BYTES + size, error))
        return false;
    frame->body = (Slice){ channel->buffer + channel->start + FRAME_HEADER_BYTES, size };
    channel->start += FRAME_HEADER_BYTES + size;
    return true;
}

int channel_take_fd(Channel *channel)
{
    return g_steal_fd(&channel->received_fd);
}

bool channel_has_input(const Channel *channel)
{
    struct pollfd one = { .fd = channel->fd, .events = POLLIN };
    return channel->end > channel->start || poll(&one, 1, 0) != 0;
}

void channel_trim(Channel *channel)
{
    if (channel->end > channel->start)
        return;
    g_clear_pointer(&channel->buffer, g_free);
    channel->start = channel->end = channel->capacity = 0;
}

bool frame_expect(const Frame *frame, uint8_t type, CodecFunc *func, void *message, GError **error)
{
    if (frame->type != type)
        return fail(error, BERTH_ERROR_PROTOCOL, "expected a frame of type %u, not %u", type, frame->type);
    if (func && !frame_decode(frame, func, message))
        return fail(error, BERTH_ERROR_PROTOCOL, "a frame of type %u is malformed", type);
    return true;
}

StringList string_list_pack(GString *storage, const char *const *strings)
{
    for (; strings && *strings; strings++)
        g_string_append_len(storage, *strings, (gssize)strlen(*strings) + 1);
    return (StringList){ storage->str, (uint32_t)storage->len };
}
