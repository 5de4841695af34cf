/* Each call holds processes_lock except while it waits, in the functions named ..._unlocked. */
#include "commands.h"

#include "account.h"
#include "environment.h"
#include "launch.h"
#include "registry.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* STARTED waits this long for company, so that a short command is answered in one packet. */
#define STARTED_DELAY_MS 5

static pthread_cond_t launch_finished = PTHREAD_COND_INITIALIZER;

static Process *find_launched(const GuestId *id)
{
    Process *process;
    while ((process = registry_find(id)) && process->state == PROCESS_LAUNCHING)
        pthread_cond_wait(&launch_finished, &processes_lock);
    return process;
}

static Process *require(Process *process, Error *error)
{
    if (!process)
        error_set(error, ENOENT, "there is no such process, or it ended too long ago");
    return process;
}

static Process *find(const GuestId *id, Error *error)
{
    return require(find_launched(id), error);
}

static bool flush_unlocked(Connection *connection, Error *error)
{
    pthread_mutex_unlock(&processes_lock);
    bool ok = connection_flush(connection, error);
    pthread_mutex_lock(&processes_lock);
    return ok;
}

static bool wait_unlocked(Connection *connection, Waiter *waiter, struct pollfd *also, int timeout_ms,
                          Error *error)
{
    waiter->asleep = true;
    pthread_mutex_unlock(&processes_lock);
    bool ok = connection_wait(connection, also, timeout_ms, error);
    pthread_mutex_lock(&processes_lock);
    waiter->asleep = false;
    return ok;
}

static bool queue_output(Connection *connection, Process *process, JournalReader *reader, Error *error)
{
    while (reader->unread && connection->out.used < GUEST_CHUNK_BYTES / 2) {
        const JournalChunk *chunk = journal_read(reader);
        GuestOutput output = { chunk->seq, chunk->stream, { chunk->data, chunk->size } };
        if (!connection_queue(connection, GUEST_OUTPUT, guest_output_codec, &output, error))
            return false;
    }
    process_readers_changed(process);
    return true;
}

static bool relay(Connection *connection, Process *process, JournalReader *reader, Waiter *waiter,
                  Error *error)
{
    if (!reader->unread && process->state != PROCESS_ENDED &&
        !wait_unlocked(connection, waiter, NULL, STARTED_DELAY_MS, error))
        return false;
    for (;;) {
        if (!queue_output(connection, process, reader, error))
            return false;
        if (!reader->unread && process->state == PROCESS_ENDED)
            return connection_queue(connection, GUEST_EXITED, guest_exit_codec, &process->info.exit, error) &&
                   flush_unlocked(connection, error);
        if (connection->out.used > 0 ? !flush_unlocked(connection, error)
                                     : !wait_unlocked(connection, waiter, NULL, -1, error))
            return false;
    }
}

/* The reader is in place before a new process is advanced, so it misses nothing. */
static bool follow(Connection *connection, Process *process, uint64_t after_seq, Error *error)
{
    Waiter waiter;
    JournalReader reader;
    process_join(process, &waiter, connection->wake_fd);
    bool complete = journal_attach(&process->journal, &reader, after_seq);
    if (process->state == PROCESS_LAUNCHING)
        process_launched(process);

    GuestStarted started = { process->info.pid };
    bool ok = connection_queue(connection, GUEST_STARTED, guest_started_codec, &started, error) &&
              (complete || connection_queue(connection, GUEST_GAP, NULL, NULL, error)) &&
              relay(connection, process, &reader, &waiter, error);

    journal_detach(&process->journal, &reader);
    process_readers_changed(process);
    process_leave(process, &waiter);
    return ok;
}

/* While a process is launching, the first thread may only reap it or kill it. */
static bool launch_unlocked(Process *process, const GuestSpawn *spawn, Launch *how, Error *error)
{
    pthread_mutex_unlock(&processes_lock);
    Cgroup *cgroup = streams_open(&process->streams, spawn, how->user, error) ? cgroup_acquire(error) : NULL;
    pthread_mutex_lock(&processes_lock);
    process->cgroup = cgroup;
    if (!cgroup)
        return false;
    process_set_timeout(process, spawn->timeout_ms);

    how->cgroup_fd = cgroup->dir_fd;
    how->terminal = process->streams.terminal;
    memcpy(how->streams, process->streams.child, sizeof how->streams);
    pthread_mutex_unlock(&processes_lock);
    bool ok = launch(how, &process->pid, error);
    pthread_mutex_lock(&processes_lock);
    return ok;
}

static bool spawn_and_follow(Connection *connection, const GuestSpawn *spawn, Launch *how, Error *error)
{
    hold(&processes_lock);
    Process *process = find_launched(&spawn->id);
    if (process)
        return follow(connection, process, 0, error);
    process = registry_add(spawn, how->user->name, how->cwd, error);
    if (!process)
        return false;
    bool launched = launch_unlocked(process, spawn, how, error);
    pthread_cond_broadcast(&launch_finished);
    if (launched)
        return follow(connection, process, 0, error);

    if (process->cgroup) {
        /* With no child, the fault may lie in the cgroup. A child that failed is on its way out of it. */
        process->cgroup->spoiled |= process->pid == 0;
        cgroup_release(process->cgroup);
    }
    streams_close(&process->streams);
    registry_remove(process);
    return false;
}

bool call_spawn(Connection *connection, const Frame *frame, Error *error)
{
    GuestSpawn spawn;
    User user;
    char cwd[PATH_MAX];
    if (!request_decode(frame, guest_spawn_codec, &spawn, error) || !account_find(spawn.user, &user, error) ||
        !account_resolve(&user, spawn.cwd, cwd, error))
        return false;
    auto_free char **argv = string_array_new(&spawn.argv, 1);
    if (!argv)
        return fail_errno(error, "cannot copy the command");
    auto_free char **environment =
        account_environment(&user, spawn.flags & GUEST_SPAWN_PTY, spawn.env, error);
    if (!environment)
        return false;

    Launch how = { &user, cwd, argv, environment, .check_only = spawn.flags & GUEST_SPAWN_CHECK };
    if (how.check_only)
        return launch(&how, &(pid_t){ 0 }, error) && connection_send_ok(connection, error);
    return spawn_and_follow(connection, &spawn, &how, error);
}

bool call_attach(Connection *connection, const Frame *frame, Error *error)
{
    GuestAttach attach;
    if (!request_decode(frame, guest_attach_codec, &attach, error))
        return false;
    hold(&processes_lock);
    Process *process = find(&attach.id, error);
    return process && follow(connection, process, attach.after_seq, error);
}

static bool write_input(Connection *connection, Process *process, Waiter *waiter, Slice data, Error *error)
{
    while (data.size > 0) {
        int fd = process->streams.input;
        ssize_t written = fd < 0 ? -1 : write(fd, data.data, data.size);
        if (written >= 0) {
            if (written > 0)
                process->streams.line_open = data.data[written - 1] != '\n' && data.data[written - 1] != '\r';
            data = (Slice){ data.data + written, data.size - (uint32_t)written };
            continue;
        }
        if (fd < 0 || errno != EAGAIN)
            return fail(error, EPIPE, "the process has ended, or its standard input is not open");
        /* A copy, since another thread may close the original meanwhile. */
        auto_close int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
        if (copy < 0)
            return fail_errno(error, "cannot wait for the process to read");
        if (!wait_unlocked(connection, waiter, &(struct pollfd){ copy, POLLOUT }, -1, error))
            return false;
    }
    return true;
}

static bool receive_unlocked(Connection *connection, Slice *data, Error *error)
{
    pthread_mutex_unlock(&processes_lock);
    bool ok = connection_receive_data(connection, data, error);
    pthread_mutex_lock(&processes_lock);
    return ok;
}

bool call_input(Connection *connection, const Frame *frame, Error *error)
{
    GuestId id;
    if (!request_decode(frame, guest_id_codec, &id, error))
        return false;
    hold(&processes_lock);
    Process *process = find(&id, error);
    if (!process)
        return false;
    Waiter waiter;
    process_join(process, &waiter, connection->wake_fd);
    Slice data;
    bool ok;
    do
        ok = receive_unlocked(connection, &data, error) &&
             write_input(connection, process, &waiter, data, error);
    while (ok && data.size > 0);
    process_leave(process, &waiter);
    return ok && connection_send_ok(connection, error);
}

static bool type_end_of_file(Connection *connection, Process *process, Error *error)
{
    struct termios modes;
    if (tcgetattr(process->streams.input, &modes) < 0)
        return fail_errno(error, "cannot read the terminal's modes");
    Waiter waiter;
    process_join(process, &waiter, connection->wake_fd);
    /* Inside a line, the first one only hands over what has been typed. */
    const uint8_t keys[] = { modes.c_cc[VEOF], modes.c_cc[VEOF] };
    uint32_t count = process->streams.line_open && (modes.c_lflag & ICANON) ? 2 : 1;
    bool ok = write_input(connection, process, &waiter, (Slice){ keys, count }, error);
    process->streams.line_open = false;
    process_leave(process, &waiter);
    return ok || error->number == EPIPE;
}

bool call_close_input(Connection *connection, const Frame *frame, Error *error)
{
    GuestId id;
    if (!request_decode(frame, guest_id_codec, &id, error))
        return false;
    hold(&processes_lock);
    Process *process = find(&id, error);
    if (!process)
        return false;
    if (!process->streams.terminal)
        process_close_input(process);
    else if (process->streams.input >= 0 && !type_end_of_file(connection, process, error))
        return false;
    return connection_send_ok(connection, error);
}

static bool kill_and_wait(Connection *connection, Process *process, Error *error)
{
    Waiter waiter;
    process_join(process, &waiter, connection->wake_fd);
    process_kill_tree(process);
    int64_t deadline_ms = monotonic_ms() + PROCESS_KILL_WAIT_MS;
    bool ok = true;
    while (ok && process->cgroup) {
        int64_t left_ms = deadline_ms - monotonic_ms();
        ok = left_ms > 0 ? wait_unlocked(connection, &waiter, NULL, (int)left_ms, error)
                         : fail(error, ETIMEDOUT, "process %d was killed, but some of its tree has not ended",
                                process->pid);
    }
    process_leave(process, &waiter);
    return ok;
}

static bool send_signal(Process *process, const GuestSignal *request, Error *error)
{
    if (process->reaped) {
        process_stop_awaiting_output(process);
        return true;
    }
    pid_t target = process->pid;
    if (request->scope == GUEST_SIGNAL_GROUP) {
        pid_t foreground = process->streams.terminal ? tcgetpgrp(process->streams.input) : 0;
        target = foreground > 1 ? -foreground : -process->pid;
    }
    return kill(target, request->number) == 0 || errno == ESRCH ||
           fail_errno(error, "cannot send signal %u", request->number);
}

bool call_signal(Connection *connection, const Frame *frame, Error *error)
{
    GuestSignal request;
    if (!request_decode(frame, guest_signal_codec, &request, error))
        return false;
    bool whole_tree = request.scope == GUEST_SIGNAL_TREE;
    if (whole_tree && request.number != SIGKILL)
        return fail(error, EINVAL, "only SIGKILL can be sent to a whole tree");
    hold(&processes_lock);
    Process *process = find(&request.id, error);
    return process &&
           (whole_tree ? kill_and_wait(connection, process, error) : send_signal(process, &request, error)) &&
           connection_send_ok(connection, error);
}

bool call_resize(Connection *connection, const Frame *frame, Error *error)
{
    GuestResize resize;
    if (!request_decode(frame, guest_resize_codec, &resize, error))
        return false;
    hold(&processes_lock);
    const Process *process = find(&resize.id, error);
    if (!process)
        return false;
    if (!process->streams.terminal)
        return fail(error, EINVAL, "the process has no terminal to resize");
    int master = process->streams.input;
    if (master >= 0 && ioctl(master, TIOCSWINSZ, &(struct winsize){ resize.rows, resize.cols }) < 0)
        return fail_errno(error, "cannot resize the terminal");
    return connection_send_ok(connection, error);
}

bool call_process_list(Connection *connection, const Frame *frame, Error *error)
{
    hold(&processes_lock);
    for (const Process *each = registry_first_live(); each; each = TAILQ_NEXT(each, by_age))
        if (each->state != PROCESS_LAUNCHING &&
            !connection_queue(connection, GUEST_PROCESS, guest_process_codec, &each->info, error))
            return false;
    return connection_send_ok(connection, error);
}

bool call_process_get(Connection *connection, const Frame *frame, Error *error)
{
    GuestId id;
    if (!request_decode(frame, guest_id_codec, &id, error))
        return false;
    hold(&processes_lock);
    const Process *process = find(&id, error);
    return process && connection_queue(connection, GUEST_PROCESS, guest_process_codec, &process->info, error);
}

bool call_process_find(Connection *connection, const Frame *frame, Error *error)
{
    GuestFind wanted;
    if (!request_decode(frame, guest_find_codec, &wanted, error))
        return false;
    hold(&processes_lock);
    const Process *process = require(registry_search(&wanted), error);
    return process && connection_queue(connection, GUEST_PROCESS, guest_process_codec, &process->info, error);
}
