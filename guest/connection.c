#include "connection.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define RESTING_BUFFER_BYTES (4 * KIB)
#define FLUSH_BYTES (32 * KIB)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, Connection) connections;

bool request_decode(const Frame *frame, CodecFunc *func, void *message, Error *error)
{
    return frame_decode(frame, func, message) ||
           fail(error, EPROTO, "a frame of type %u is malformed", frame->type);
}

void connection_open(Connection *connection, int fd, int wake_fd, struct in_addr peer)
{
    *connection = (Connection){ .fd = fd, .wake_fd = wake_fd, .peer = peer, .out = codec_writer() };
    hold(&lock);
    LIST_INSERT_HEAD(&connections, connection, link);
}

void connection_close(Connection *connection)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(connection, link);
    pthread_mutex_unlock(&lock);
    close_fd(&connection->fd);
    free(connection->in);
    codec_clear(&connection->out);
}

void connections_drop_stale(const Connection *current)
{
    hold(&lock);
    for (const Connection *other = LIST_FIRST(&connections); other; other = LIST_NEXT(other, link)) {
        if (other->peer.s_addr == current->peer.s_addr)
            continue;
        /* Nobody is there to acknowledge a FIN, so the socket must not linger and send it again. */
        setsockopt(other->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
        shutdown(other->fd, SHUT_RDWR);
    }
}

static bool fail_broken(Connection *connection, Error *error)
{
    connection->broken = true;
    return fail(error, ECONNRESET, "the connection to the host is lost");
}

/* Waits until `size` bytes lie at in_start. */
static bool fill(Connection *connection, size_t size, Error *error)
{
    size_t held = connection->in_end - connection->in_start;
    if (held >= size)
        return true;
    if (!connection_flush(connection, error))
        return false;
    if (held > 0)
        memmove(connection->in, connection->in + connection->in_start, held);
    connection->in_start = 0;
    connection->in_end = held;
    if (size > connection->in_capacity) {
        /* The spare room takes the next header with this frame. */
        size_t capacity = MAX(size + FRAME_HEADER_BYTES, RESTING_BUFFER_BYTES);
        uint8_t *grown = realloc(connection->in, capacity);
        if (!grown)
            return fail_broken(connection, error);
        connection->in = grown;
        connection->in_capacity = capacity;
    }
    while (connection->in_end < size) {
        ssize_t received = recv(connection->fd, connection->in + connection->in_end,
                                connection->in_capacity - connection->in_end, 0);
        if (received <= 0)
            return fail_broken(connection, error);
        connection->in_end += (size_t)received;
    }
    return true;
}

bool connection_receive(Connection *connection, Frame *frame, Error *error)
{
    if (connection->broken || !fill(connection, FRAME_HEADER_BYTES, error) ||
        !frame_header_decode(connection->in + connection->in_start, &frame->type, &frame->body.size))
        return fail_broken(connection, error);
    size_t size = FRAME_HEADER_BYTES + frame->body.size;
    if (!fill(connection, size, error))
        return false;
    frame->body.data = connection->in + connection->in_start + FRAME_HEADER_BYTES;
    connection->in_start += size;
    return true;
}

bool connection_receive_data(Connection *connection, Slice *data, Error *error)
{
    Frame frame;
    do {
        if (!connection_receive(connection, &frame, error))
            return false;
    } while (frame.type == GUEST_DATA && frame.body.size == 0);
    if (frame.type != GUEST_DATA && frame.type != GUEST_END)
        return fail(error, EPROTO, "a frame of type %u came in place of data", frame.type);
    *data = frame.type == GUEST_DATA ? frame.body : (Slice){ 0 };
    return true;
}

void connection_drain(Connection *connection)
{
    while (recv(connection->fd, NULL, MIB, MSG_TRUNC) > 0)
        continue;
    connection->broken = true;
}

/* Sends the buffer, and then `data`. */
static bool transmit(Connection *connection, const void *data, size_t size, Error *error)
{
    struct iovec parts[] = { { connection->out.out, connection->out.used }, { (void *)data, size } };
    size_t total = connection->out.used + size;
    connection->out.used = 0;
    if (connection->broken || connection->out.failed)
        return fail_broken(connection, error);
    for (size_t sent = 0; sent < total;) {
        ssize_t count =
            sendmsg(connection->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, MSG_NOSIGNAL);
        if (count <= 0)
            return fail_broken(connection, error);
        sent += (size_t)count;
        for (size_t i = 0, left = (size_t)count; i < COUNT_OF(parts) && left > 0; i++) {
            size_t step = MIN(left, parts[i].iov_len);
            parts[i] = (struct iovec){ (char *)parts[i].iov_base + step, parts[i].iov_len - step };
            left -= step;
        }
    }
    return true;
}

bool connection_flush(Connection *connection, Error *error)
{
    return transmit(connection, NULL, 0, error);
}

bool connection_queue(Connection *connection, uint8_t type, CodecFunc *func, const void *message,
                      Error *error)
{
    size_t used = connection->out.used;
    if (frame_encode(&connection->out, type, func, message))
        return true;
    connection->out.used = used;
    connection->out.failed = false;
    return fail(error, EMSGSIZE, "a reply is too large to send");
}

bool connection_send(Connection *connection, uint8_t type, CodecFunc *func, const void *message, Error *error)
{
    return connection_queue(connection, type, func, message, error) &&
           (connection->out.used < FLUSH_BYTES || connection_flush(connection, error));
}

bool connection_send_ok(Connection *connection, Error *error)
{
    return connection_queue(connection, GUEST_OK, NULL, NULL, error);
}

bool connection_send_data(Connection *connection, const void *data, size_t size, Error *error)
{
    uint8_t header[FRAME_HEADER_BYTES];
    frame_header_encode(header, GUEST_DATA, (uint32_t)size);
    codec_raw(&connection->out, header, sizeof header);
    if (connection->out.used + size >= FLUSH_BYTES)
        return transmit(connection, data, size, error);
    codec_raw(&connection->out, (void *)data, size);
    return true;
}

void connection_trim(Connection *connection)
{
    if (connection->out.capacity > RESTING_BUFFER_BYTES && connection->out.used == 0)
        codec_clear(&connection->out);
    if (connection->in_capacity > RESTING_BUFFER_BYTES && connection->in_start == connection->in_end) {
        free(connection->in);
        connection->in = NULL;
        connection->in_start = connection->in_end = connection->in_capacity = 0;
    }
}

bool connection_wait(Connection *connection, struct pollfd *also, int timeout_ms, Error *error)
{
    struct pollfd fds[3] = { { connection->fd, POLLRDHUP }, { connection->wake_fd, POLLIN } };
    if (also)
        fds[2] = *also;
    if (poll(fds, also ? 3 : 2, timeout_ms) < 0 && errno != EINTR)
        return fail_errno(error, "cannot wait");
    if (fds[0].revents)
        return fail_broken(connection, error);
    if (fds[1].revents)
        eventfd_read(connection->wake_fd, &(eventfd_t){ 0 });
    if (also)
        *also = fds[2];
    return true;
}
