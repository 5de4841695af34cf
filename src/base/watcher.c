#include "base/watcher.h"

#include "base/cleanup.h"

#include <sys/epoll.h>

typedef struct {
    int fd;
    ThreadFunc *ready;
    GDestroyNotify abandon;
    void *data;
} Watch;

struct Watcher {
    ThreadGroup *group;
    const Ctx *ctx;
    int epoll_fd;

    pthread_mutex_t lock;
    GHashTable *watches;
};

static void watch_abandon(void *data)
{
    g_autofree Watch *watch = data;
    watch->abandon(watch->data);
}

static void forget(Watcher *watcher, Watch *watch)
{
    hold_lock(&watcher->lock);
    epoll_ctl(watcher->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    g_hash_table_steal(watcher->watches, watch);
}

static void watcher_main(void *data)
{
    Watcher *watcher = data;
    while (ctx_wait_fd(watcher->ctx, watcher->epoll_fd, POLLIN, NULL)) {
        struct epoll_event event;
        if (epoll_wait(watcher->epoll_fd, &event, 1, 0) != 1)
            continue;
        g_autofree Watch *watch = event.data.ptr;
        forget(watcher, watch);
        if (!thread_start(watcher->group, "watched", watch->ready, watch->data, NULL))
            watch->ready(watch->data);
    }
}

Watcher *watcher_new(ThreadGroup *group, const Ctx *ctx, GError **error)
{
    Watcher *watcher = g_new(Watcher, 1);
    *watcher = (Watcher){ group, ctx, epoll_create1(EPOLL_CLOEXEC), PTHREAD_MUTEX_INITIALIZER,
                          g_hash_table_new_full(NULL, NULL, watch_abandon, NULL) };
    if ((watcher->epoll_fd >= 0 || fail_errno(error, "epoll_create1")) &&
        thread_start(group, "watcher", watcher_main, watcher, error))
        return watcher;
    watcher_free(watcher);
    return NULL;
}

void watcher_free(Watcher *watcher)
{
    g_hash_table_unref(watcher->watches);
    fd_close(&watcher->epoll_fd);
    g_free(watcher);
}

bool watcher_add(Watcher *watcher, int fd, uint32_t events, ThreadFunc *ready, GDestroyNotify abandon,
                 void *data, GError **error)
{
    g_autofree Watch *watch = g_new(Watch, 1);
    *watch = (Watch){ fd, ready, abandon, data };
    hold_lock(&watcher->lock);
    if (epoll_ctl(watcher->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ events, { watch } }) < 0)
        return fail_errno(error, "cannot watch a descriptor");
    g_hash_table_add(watcher->watches, g_steal_pointer(&watch));
    return true;
}
