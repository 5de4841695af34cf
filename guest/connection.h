/* One connection from the host. It belongs to one thread, and its calls block.
 *
 * Frames gather in a buffer until it is large or the thread is about to wait, since under emulation a packet
 * costs more than all else in a short exchange. */
#pragma once

#include "util.h"
#include "wire/guest.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/queue.h>

typedef struct Connection {
    LIST_ENTRY(Connection) link;
    int fd;
    int wake_fd; /* an eventfd that ends connection_wait() */
    struct in_addr peer;
    bool broken; /* nothing more can be sent or received */
    uint8_t *in;
    size_t in_start, in_end, in_capacity;
    Codec out;
} Connection;

/* Serves one exchange. `frame` and what is decoded from it last until the next connection_receive().
 * On failure the caller sends the ERROR. */
typedef bool CallFunc(Connection *connection, const Frame *frame, Error *error);

bool request_decode(const Frame *frame, CodecFunc *func, void *message, Error *error);

/* Takes `fd`, and borrows `wake_fd`. */
void connection_open(Connection *connection, int fd, int wake_fd, struct in_addr peer);
void connection_close(Connection *connection);
/* Breaks the connections that came from another address than this one. */
void connections_drop_stale(const Connection *current);

bool connection_receive(Connection *connection, Frame *frame, Error *error);
/* Receives the next part of DATA* END. An empty slice is the END. */
bool connection_receive_data(Connection *connection, Slice *data, Error *error);
/* Discards what arrives until the host closes. */
void connection_drain(Connection *connection);

/* Only buffers, so a lock may be held. */
bool connection_queue(Connection *connection, uint8_t type, CodecFunc *func, const void *message,
                      Error *error);
bool connection_send(Connection *connection, uint8_t type, CodecFunc *func, const void *message,
                     Error *error);
bool connection_send_ok(Connection *connection, Error *error);
bool connection_send_data(Connection *connection, const void *data, size_t size, Error *error);
bool connection_flush(Connection *connection, Error *error);
/* Gives back large buffers between exchanges. */
void connection_trim(Connection *connection);

/* Waits for `wake_fd`, for `also` unless it is NULL, or for `timeout_ms` unless it is -1. Does not flush.
 * Fails if the host hangs up. */
bool connection_wait(Connection *connection, struct pollfd *also, int timeout_ms, Error *error);
