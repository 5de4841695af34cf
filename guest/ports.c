#include "ports.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#define CONNECT_TIMEOUT_SECONDS 10
/* How long the host gets to read the last of a service that has stopped reading. */
#define PARTING_MS 2000

typedef struct {
    int from, to;
    uint8_t *buffer;
    size_t start, end;
    bool ended; /* and the end has been passed on */
} Direction;

static int connect_to(const void *address, socklen_t size)
{
    auto_close int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const struct timeval patience = { CONNECT_TIMEOUT_SECONDS };
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
        connect(fd, address, size) < 0)
        return -1;
    return steal_fd(&fd);
}

/* A service may be bound to either loopback address, or to eth0's alone. */
static int dial(uint16_t port, Error *error)
{
    const struct sockaddr_in loopback = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
    const struct sockaddr_in6 loopback6 = { AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    const struct sockaddr_in own = { AF_INET, htons(port), { inet_addr(GUEST_NET_ADDRESS) } };
    int fd = connect_to(&loopback, sizeof loopback);
    if (fd >= 0)
        return fd;
    if (errno == EINPROGRESS)
        error_set(error, ETIMEDOUT, "port %u accepts no more connections", port);
    else if (errno != ECONNREFUSED)
        error_set_errno(error, "cannot connect to port %u", port);
    else if ((fd = connect_to(&loopback6, sizeof loopback6)) < 0 && (fd = connect_to(&own, sizeof own)) < 0)
        error_set(error, ECONNREFUSED, "the port is not open: nothing listens on %u in the sandbox", port);
    return fd;
}

/* Each of these two returns false if its socket has failed. */
static bool take_in(Direction *direction)
{
    if (direction->ended || direction->start < direction->end)
        return true;
    ssize_t got = recv(direction->from, direction->buffer, GUEST_CHUNK_BYTES, MSG_DONTWAIT);
    if (got < 0)
        return errno == EAGAIN;
    direction->start = 0;
    direction->end = (size_t)got;
    direction->ended = got == 0;
    if (direction->ended)
        shutdown(direction->to, SHUT_WR);
    return true;
}

static bool give_out(Direction *direction)
{
    if (direction->start == direction->end)
        return true;
    ssize_t sent = send(direction->to, direction->buffer + direction->start,
                        direction->end - direction->start, MSG_DONTWAIT | MSG_NOSIGNAL);
    direction->start += (size_t)MAX(sent, 0);
    return sent >= 0 || errno == EAGAIN;
}

/* What to wait for on the socket that `reading` reads and `writing` writes. */
static short wanted(const Direction *reading, const Direction *writing)
{
    return (short)((!reading->ended && reading->start == reading->end ? POLLIN : 0) |
                   (writing->start < writing->end ? POLLOUT : 0));
}

/* True if both directions came to a proper end. */
static bool relay(Direction *inward, Direction *outward)
{
    int64_t give_up_ms = INT64_MAX;
    for (;;) {
        if (!take_in(inward) || !take_in(outward) || !give_out(outward))
            return false;
        if (!give_out(inward)) {
            inward->start = inward->end;
            if (outward->ended)
                give_up_ms = MIN(give_up_ms, monotonic_ms() + PARTING_MS);
        }
        if (inward->ended && outward->ended)
            return true;

        /* The host's socket is always watched, since its reset is how a connection is called off. */
        short for_service = wanted(outward, inward);
        struct pollfd fds[] = { { inward->from, wanted(inward, outward) },
                                { for_service ? outward->from : -1, for_service } };
        if (!fds[0].events && outward->ended)
            fds[0].fd = -1;
        if (monotonic_ms() > give_up_ms || poll(fds, COUNT_OF(fds), -1) < 0 ||
            ((fds[0].revents & (POLLERR | POLLHUP)) && !outward->ended))
            return false;
    }
}

static void reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
}

bool call_dial(Connection *connection, const Frame *frame, Error *error)
{
    GuestDial request;
    if (!request_decode(frame, guest_dial_codec, &request, error))
        return false;
    auto_free uint8_t *buffers = malloc(2 * GUEST_CHUNK_BYTES);
    if (!buffers)
        return fail_errno(error, "cannot relay a connection");
    auto_close int fd = dial(request.port, error);
    Slice end;
    if (fd < 0 || !connection_send_ok(connection, error) || !connection_receive_data(connection, &end, error))
        return false;

    Direction inward = { connection->fd, fd, buffers, .end = connection->in_end - connection->in_start };
    Direction outward = { fd, connection->fd, buffers + GUEST_CHUNK_BYTES };
    if (inward.end > GUEST_CHUNK_BYTES)
        return fail(error, EPROTO, "a DIAL needs a connection of its own");
    memcpy(inward.buffer, connection->in + connection->in_start, inward.end);
    if (!relay(&inward, &outward)) {
        reset_on_close(fd);
        reset_on_close(connection->fd);
    }
    connection->broken = true;
    return true;
}
