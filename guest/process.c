/* Everything that can happen to a process ends in advance(), which looks at its state and takes whatever step
 * is due. So an event that comes late or twice does no harm. */
#include "process.h"

#include "registry.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long descendants may go on writing once the leader has ended. */
#define OUTPUT_GRACE_MS 200
/* How far the command may get ahead of its slowest reader before its pipes are left to fill. */
#define BACKLOG_BYTES (128 * KIB)
#define TIGHT_CHUNK_BYTES (4 * KIB)
#define TERMINAL_BUFFER_BYTES (128 * 1024L)
#define MAX_TIMEOUT_MS (INT64_MAX / 2)

pthread_mutex_t processes_lock = PTHREAD_MUTEX_INITIALIZER;
static int epoll_fd, signal_fd, timer_fd;
static int64_t timer_ms; /* when timer_fd fires; 0 is never */
/* By descriptor, not through epoll's pointer, which could outlive the process in a batch of events. */
static Process *watchers[BUDGET_OPEN_FILES];
static uint8_t chunk[GUEST_CHUNK_BYTES];

/* A descriptor must leave epoll before it is closed, since a child that is launching may hold a copy. */
static void set_watched(Process *process, int fd, uint32_t events, bool watched)
{
    if (fd < 0 || fd >= BUDGET_OPEN_FILES || (watchers[fd] != NULL) == watched)
        return;
    struct epoll_event event = { events, { .fd = fd } };
    if (epoll_ctl(epoll_fd, watched ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, fd, &event) == 0)
        watchers[fd] = watched ? process : NULL;
}

static void wake_at(int64_t deadline_ms)
{
    if (deadline_ms == 0 || (timer_ms != 0 && timer_ms <= deadline_ms))
        return;
    timer_ms = deadline_ms;
    struct itimerspec when = { .it_value = { deadline_ms / 1000, deadline_ms % 1000 * 1000000 } };
    timerfd_settime(timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static bool is_due(const Process *process)
{
    return process->deadline_ms != 0 && monotonic_ms() >= process->deadline_ms;
}

static void wake_waiters(Process *process)
{
    for (Waiter *waiter = LIST_FIRST(&process->waiters); waiter; waiter = LIST_NEXT(waiter, link)) {
        if (waiter->asleep)
            eventfd_write(waiter->wake_fd, 1);
        waiter->asleep = false;
    }
}

static bool has_open_output(const Process *process)
{
    return process->streams.output[0] >= 0 || process->streams.output[1] >= 0;
}

static bool wants_output(const Process *process)
{
    uint64_t backlog = journal_backlog(&process->journal);
    return process->state == PROCESS_ENDED || backlog == 0 ||
           (backlog < BACKLOG_BYTES && !registry_output_is_tight());
}

static void watch_output(Process *process)
{
    bool wanted = wants_output(process);
    for (int i = 0; i < 2; i++)
        set_watched(process, process->streams.output[i], EPOLLIN, wanted);
}

/* Reads once, and returns how much came. After the end, output is read only so that its writer can go on. */
static size_t pump(Process *process, int index)
{
    int *fd = &process->streams.output[index];
    if (*fd < 0)
        return 0;
    ssize_t size = read(*fd, chunk, registry_output_is_tight() ? TIGHT_CHUNK_BYTES : sizeof chunk);
    if (size == 0 || (size < 0 && errno != EAGAIN)) {
        set_watched(process, *fd, 0, false);
        close_fd(fd);
    }
    if (size <= 0)
        return 0;
    if (process->state != PROCESS_ENDED &&
        !registry_keep_output(process, (uint8_t)(index + 1), chunk, (uint32_t)size))
        process->info.exit.output_truncated = true;
    return (size_t)size;
}

/* Takes all that is in the pipes now, however slow the readers, and stops even if a writer does not. */
static void drain(Process *process)
{
    for (int i = 0; i < 2; i++) {
        if (pump(process, i) == 0)
            continue;
        long left = process->streams.terminal ? TERMINAL_BUFFER_BYTES
                                              : fcntl(process->streams.output[i], F_GETPIPE_SZ);
        for (size_t size = 1; size > 0 && left > 0; left -= (long)size)
            size = pump(process, i);
    }
}

static void stop_awaiting_output(Process *process)
{
    if (process->awaits_output && process->state == PROCESS_ENDING)
        process->deadline_ms = monotonic_ms() + (process->killed ? PROCESS_KILL_WAIT_MS : OUTPUT_GRACE_MS);
    process->awaits_output = false;
}

static void kill_tree(Process *process)
{
    process->killed = true;
    stop_awaiting_output(process);
    if (process->cgroup)
        cgroup_kill(process->cgroup);
    /* Root can move itself to another cgroup. */
    if (process->pid > 0 && !process->reaped)
        kill(process->pid, SIGKILL);
}

/* If not, the process is advanced when it is. The second look covers the time before the watch. */
static bool tree_is_gone(Process *process)
{
    if (cgroup_is_empty(process->cgroup))
        return true;
    set_watched(process, process->cgroup->events_fd, EPOLLPRI, true);
    return cgroup_is_empty(process->cgroup);
}

static void release_tree(Process *process)
{
    if (process->state != PROCESS_ENDED || !process->cgroup || !tree_is_gone(process))
        return;
    set_watched(process, process->cgroup->events_fd, 0, false);
    cgroup_release(process->cgroup);
    process->cgroup = NULL;
    wake_waiters(process);
}

/* The agent has held the writing ends too, so that an exit is one event and not three. */
static void begin_ending(Process *process)
{
    process->state = PROCESS_ENDING;
    process->info.exit.ended_wall_us = wall_us();
    process->awaits_output &= !WIFSIGNALED(process->wait_status);
    if (!process->awaits_output)
        process->deadline_ms = monotonic_ms() + (process->killed ? PROCESS_KILL_WAIT_MS : OUTPUT_GRACE_MS);
    close_fd(&process->streams.input);
    streams_close_child_ends(&process->streams);
    drain(process);
}

static bool any_is_launching(void)
{
    for (const Process *each = registry_first_live(); each; each = TAILQ_NEXT(each, by_age))
        if (each->state == PROCESS_LAUNCHING)
            return true;
    return false;
}

static bool may_end(Process *process)
{
    if (process->killed) {
        if (!tree_is_gone(process) && !is_due(process))
            return false;
        process->deadline_ms = MIN(process->deadline_ms, monotonic_ms() + OUTPUT_GRACE_MS);
    }
    if (!has_open_output(process))
        return true;
    if (!is_due(process))
        return false;
    drain(process);
    /* With the tree gone, what holds the pipes is another command's child, on its way to execve(). */
    if (has_open_output(process) && any_is_launching() && cgroup_is_empty(process->cgroup)) {
        process->deadline_ms = monotonic_ms() + OUTPUT_GRACE_MS;
        return false;
    }
    return true;
}

static void end(Process *process)
{
    GuestExit *ending = &process->info.exit;
    int status = process->wait_status;
    ending->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    ending->code = ending->signal ? 128 + ending->signal : WEXITSTATUS(status);
    ending->status = ending->signal ? GUEST_EXIT_SIGNALED : GUEST_EXIT_EXITED;
    if (process->timed_out)
        ending->status = GUEST_EXIT_TIMED_OUT;
    ending->out_of_memory = ending->code != 0 && !process->killed && cgroup_had_oom_kill(process->cgroup);
    ending->output_truncated |= has_open_output(process);
    process->info.ended = true;
    process->deadline_ms = 0;
    registry_retire(process);
}

static void advance(Process *process)
{
    bool was_ended = process->state == PROCESS_ENDED;
    bool is_at_work = process->state == PROCESS_ENDING ? process->awaits_output : !process->reaped;
    if (is_at_work && is_due(process)) {
        process->timed_out = true;
        process->deadline_ms = 0;
        kill_tree(process);
    }
    if (process->state == PROCESS_LAUNCHING) {
        wake_at(process->reaped ? 0 : process->deadline_ms);
        return;
    }
    if (process->state == PROCESS_RUNNING && process->reaped)
        begin_ending(process);
    if (process->state == PROCESS_ENDING && may_end(process))
        end(process);
    /* Otherwise a reader does it after sending the exit, which so reaches the client sooner. */
    if (!process->journal.readers || process->killed || was_ended)
        release_tree(process);
    watch_output(process);
    wake_at(process->deadline_ms);
    wake_waiters(process);
}

void process_set_timeout(Process *process, uint64_t timeout_ms)
{
    process->deadline_ms = timeout_ms ? monotonic_ms() + (int64_t)MIN(timeout_ms, MAX_TIMEOUT_MS) : 0;
    wake_at(process->deadline_ms);
}

void process_launched(Process *process)
{
    process->state = PROCESS_RUNNING;
    process->info.pid = (uint32_t)process->pid;
    /* A writer must get EPIPE once the command has closed its input. */
    close_fd(&process->streams.child[0]);
    /* The deadline may have come before the child was there to be killed. */
    if (process->killed)
        kill_tree(process);
    advance(process);
}

void process_kill_tree(Process *process)
{
    kill_tree(process);
    advance(process);
}

void process_stop_awaiting_output(Process *process)
{
    stop_awaiting_output(process);
    advance(process);
}

void process_close_input(Process *process)
{
    close_fd(&process->streams.input);
    wake_waiters(process);
}

void process_readers_changed(Process *process)
{
    registry_trim_output(process);
    watch_output(process);
}

void process_join(Process *process, Waiter *waiter, int wake_fd)
{
    *waiter = (Waiter){ .wake_fd = wake_fd };
    LIST_INSERT_HEAD(&process->waiters, waiter, link);
}

void process_leave(Process *process, Waiter *waiter)
{
    LIST_REMOVE(waiter, link);
    release_tree(process);
}

/* Orphans come to PID 1 as well. Reaping under the lock means that an unreaped pid is safe to signal. */
static bool reap_one(void)
{
    hold(&processes_lock);
    int status = 0;
    pid_t pid = waitpid(-1, &status, WNOHANG | __WALL);
    for (Process *each = registry_first_live(); each && pid > 0; each = TAILQ_NEXT(each, by_age)) {
        if (each->pid == pid && !each->reaped) {
            each->reaped = true;
            each->wait_status = status;
            advance(each);
            break;
        }
    }
    return pid > 0;
}

static void on_timer(void)
{
    hold(&processes_lock);
    eventfd_read(timer_fd, &(eventfd_t){ 0 });
    timer_ms = 0;
    for (Process *each = registry_first_live(), *next; each; each = next) {
        next = TAILQ_NEXT(each, by_age);
        if (each->deadline_ms != 0)
            advance(each);
    }
}

static void on_ready(int fd)
{
    hold(&processes_lock);
    Process *process = watchers[fd];
    if (!process)
        return;
    for (int i = 0; i < 2; i++)
        if (fd == process->streams.output[i])
            pump(process, i);
    advance(process);
}

/* False for any signal but SIGCHLD. */
static bool on_signal(void)
{
    struct signalfd_siginfo info;
    if (read(signal_fd, &info, sizeof info) == sizeof info && info.ssi_signo != SIGCHLD)
        return false;
    while (reap_one())
        continue;
    return true;
}

void processes_run(void)
{
    for (;;) {
        struct epoll_event events[16];
        int count = epoll_wait(epoll_fd, events, COUNT_OF(events), -1);
        for (int i = 0; i < count; i++) {
            int fd = events[i].data.fd;
            if (fd == timer_fd)
                on_timer();
            else if (fd != signal_fd)
                on_ready(fd);
            else if (!on_signal())
                return;
        }
    }
}

bool processes_init(const Budget *budget, Error *error)
{
    registry_init(budget);
    /* After SIGCHLD, what the halt, poweroff and reboot of BusyBox and of systemd send to init. */
    const int numbers[] = { SIGCHLD, SIGUSR1,      SIGUSR2,      SIGTERM,
                            SIGINT,  SIGRTMIN + 3, SIGRTMIN + 4, SIGRTMIN + 5 };
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&signals, numbers[i]);
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    signal_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, signal_fd, &(struct epoll_event){ EPOLLIN, { .fd = signal_fd } }) <
            0 ||
        epoll_ctl(epoll_fd, EPOLL_CTL_ADD, timer_fd, &(struct epoll_event){ EPOLLIN, { .fd = timer_fd } }) <
            0)
        return fail_errno(error, "cannot wait for signals and timers");
    return true;
}
