/* A few threads wait in accept(), and the one that gets a connection serves it, so a request meets no
 * hand-over and no thread creation. The last to leave starts another. */
#include "server.h"

#include "commands.h"
#include "files.h"
#include "machine.h"
#include "ports.h"
#include "tree.h"
#include "trust.h"
#include "watches.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SPARE_THREADS 4
/* Beyond the limit on exchanges, for idle connections and urgent calls. Further connections wait. */
#define EXTRA_THREADS 128
#define ACCEPT_RETRY_US 100000

typedef struct {
    CallFunc *func;
    bool urgent;       /* served even when too many calls are in progress, since it may be the remedy */
    bool host_streams; /* frames follow the request */
    bool by_strangers; /* anybody may cause one, so half of the places are kept from them */
} Call;

static const Call CALLS[] = {
    [GUEST_HELLO] = { call_hello, .urgent = true },
    [GUEST_START] = { call_start, .urgent = true },
    [GUEST_STATS] = { call_stats, .urgent = true },
    [GUEST_SYNC] = { call_sync, .urgent = true },
    [GUEST_TRUST] = { call_trust },
    [GUEST_SPAWN] = { call_spawn },
    [GUEST_ATTACH] = { call_attach },
    [GUEST_INPUT] = { call_input, .host_streams = true },
    [GUEST_CLOSE_INPUT] = { call_close_input, .urgent = true },
    [GUEST_SIGNAL] = { call_signal, .urgent = true },
    [GUEST_RESIZE] = { call_resize, .urgent = true },
    [GUEST_PROCESS_LIST] = { call_process_list, .urgent = true },
    [GUEST_PROCESS_GET] = { call_process_get, .urgent = true },
    [GUEST_PROCESS_FIND] = { call_process_find, .urgent = true },
    [GUEST_FILE_READ] = { call_file_read },
    [GUEST_FILE_WRITE] = { call_file_write, .host_streams = true },
    [GUEST_FILE_STAT] = { call_file_stat },
    [GUEST_FILE_LIST] = { call_file_list },
    [GUEST_FILE_MKDIR] = { call_file_mkdir },
    [GUEST_FILE_REMOVE] = { call_file_remove },
    [GUEST_FILE_RENAME] = { call_file_rename },
    [GUEST_TREE_READ] = { call_tree_read },
    [GUEST_TREE_WRITE] = { call_tree_write, .host_streams = true },
    [GUEST_WATCH] = { call_watch },
    [GUEST_WATCH_READ] = { call_watch_read },
    [GUEST_WATCH_CLOSE] = { call_watch_close, .urgent = true },
    [GUEST_DIAL] = { call_dial, .by_strangers = true },
};

static int listener_fd;
static unsigned max_exchanges;
static atomic_uint exchanges, threads, spare_threads;

static bool run_call(const Call *call, Connection *connection, const Frame *frame, Error *error)
{
    if (!call->func)
        return fail(error, ENOSYS, "this sandbox's agent does not know frames of type %u", frame->type);
    unsigned limit = call->by_strangers ? max_exchanges / 2 : max_exchanges;
    bool ok = ++exchanges <= limit || call->urgent
                  ? call->func(connection, frame, error)
                  : fail(error, EAGAIN, "the sandbox has %u calls in progress; wait for one to end", limit);
    exchanges--;
    return ok;
}

static void serve(Connection *connection)
{
    Frame frame;
    Error error;
    while (connection_receive(connection, &frame, &error)) {
        Call call = frame.type < COUNT_OF(CALLS) ? CALLS[frame.type] : (Call){ 0 };
        bool ok = run_call(&call, connection, &frame, &error);
        if (!ok)
            connection_queue(connection, GUEST_ERROR, guest_error_codec,
                             &(GuestError){ (uint32_t)error.number, error.message, error.fault }, &error);
        if (!connection_flush(connection, &error))
            return;
        if (!ok && call.host_streams)
            connection_drain(connection);
        connection_trim(connection);
    }
}

static bool add_thread(void);

static void *accept_connections(void *argument)
{
    auto_close int wake_fd = (int)(intptr_t)argument;
    for (;;) {
        struct sockaddr_in peer = { 0 };
        int fd = accept4(listener_fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof peer }, SOCK_CLOEXEC);
        if (fd < 0) {
            /* Out of memory or of descriptors, and no event says when that is over. */
            usleep(ACCEPT_RETRY_US);
            continue;
        }
        if (--spare_threads == 0 && threads < max_exchanges + EXTRA_THREADS)
            add_thread();

        Connection connection;
        connection_open(&connection, fd, wake_fd, peer.sin_addr);
        serve(&connection);
        connection_close(&connection);

        unsigned spare = spare_threads;
        do {
            if (spare >= SPARE_THREADS) {
                threads--;
                return NULL;
            }
        } while (!atomic_compare_exchange_weak(&spare_threads, &spare, spare + 1));
    }
}

static bool add_thread(void)
{
    int wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (wake_fd < 0)
        return false;
    threads++;
    spare_threads++;
    if (start_thread(accept_connections, (void *)(intptr_t)wake_fd))
        return true;
    threads--;
    spare_threads--;
    close_fd(&wake_fd);
    return false;
}

bool server_start(int listener, const Budget *budget, Error *error)
{
    listener_fd = listener;
    max_exchanges = budget->exchanges;
    for (int i = 0; i < SPARE_THREADS; i++)
        if (!add_thread())
            return fail_errno(error, "cannot start a thread");
    return true;
}
