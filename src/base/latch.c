#include "base/latch.h"

#include "base/cleanup.h"

#include <sys/eventfd.h>

struct Latch {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool fired;
    GError *cause;
    int fd;
};

Latch *latch_new(void)
{
    Latch *latch = g_atomic_rc_box_new0(Latch);
    pthread_mutex_init(&latch->lock, NULL);
    pthread_cond_init(&latch->changed, NULL);
    latch->fd = -1;
    return latch;
}

Latch *latch_ref(Latch *latch)
{
    return g_atomic_rc_box_acquire(latch);
}

static void latch_clear(void *data)
{
    Latch *latch = data;
    fd_close(&latch->fd);
    g_clear_error(&latch->cause);
    pthread_cond_destroy(&latch->changed);
    pthread_mutex_destroy(&latch->lock);
}

void latch_unref(Latch *latch)
{
    g_atomic_rc_box_release_full(latch, latch_clear);
}

void latch_fire(Latch *latch, const GError *cause)
{
    hold_lock(&latch->lock);
    if (latch->fired)
        return;
    latch->fired = true;
    latch->cause = cause ? g_error_copy(cause) : NULL;
    pthread_cond_broadcast(&latch->changed);
    if (latch->fd >= 0)
        eventfd_write(latch->fd, 1);
}

bool latch_fired(Latch *latch)
{
    hold_lock(&latch->lock);
    return latch->fired;
}

const GError *latch_cause(Latch *latch)
{
    hold_lock(&latch->lock);
    return latch->cause;
}

void latch_wait(Latch *latch)
{
    hold_lock(&latch->lock);
    while (!latch->fired)
        pthread_cond_wait(&latch->changed, &latch->lock);
}

int latch_fd(Latch *latch)
{
    hold_lock(&latch->lock);
    if (latch->fd < 0)
        latch->fd = eventfd(latch->fired, EFD_CLOEXEC | EFD_NONBLOCK);
    return latch->fd;
}
