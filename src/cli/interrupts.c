#include "cli/interrupts.h"

#include "base/cleanup.h"
#include "cli/cli.h"

#include <signal.h>
#include <sys/signalfd.h>

static bool is_ignored(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static int open_set(const sigset_t *set, GError **error)
{
    pthread_sigmask(SIG_BLOCK, set, NULL);
    int fd = signalfd(-1, set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        fail_errno(error, "cannot watch for signals");
    return fd;
}

int signals_open(GError **error)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGQUIT);
    if (!is_ignored(SIGHUP))
        sigaddset(&set, SIGHUP);
    return open_set(&set, error);
}

int signals_open_resize(GError **error)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGWINCH);
    return open_set(&set, error);
}

int signals_take(int fd)
{
    struct signalfd_siginfo info;
    return read(fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}

static void watch(void *data)
{
    Interrupts *interrupts = data;
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->stop);
    while (ctx_wait_fd(&ctx, interrupts->fd, POLLIN, NULL)) {
        int number = signals_take(interrupts->fd);
        if (number && interrupts->number) {
            latch_fire(interrupts->second, NULL);
        } else if (number) {
            interrupts->number = number;
            latch_fire(interrupts->first, NULL);
        }
    }
}

Interrupts *interrupts_watch(GError **error)
{
    g_autoptr(Interrupts) interrupts = g_new0(Interrupts, 1);
    interrupts->first = latch_new();
    interrupts->second = latch_new();
    interrupts->stop = latch_new();
    interrupts->thread = thread_group_new();
    interrupts->fd = signals_open(error);
    if (interrupts->fd < 0 || !thread_start(interrupts->thread, "interrupts", watch, interrupts, error))
        return NULL;
    return g_steal_pointer(&interrupts);
}

void interrupts_free(Interrupts *interrupts)
{
    latch_fire(interrupts->stop, NULL);
    thread_group_join(interrupts->thread);
    fd_close(&interrupts->fd);
    latch_unref(interrupts->first);
    latch_unref(interrupts->second);
    latch_unref(interrupts->stop);
    g_free(interrupts);
}

int interrupts_status(const Interrupts *interrupts, GError **error)
{
    if (!latch_fired(interrupts->first))
        return CLI_FAILED;
    g_clear_error(error);
    return STATUS_FOR_SIGNAL(interrupts->number);
}
