/* Cleanup attributes for what GLib does not cover. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <jansson.h>
#include <pthread.h>
#include <unistd.h>

/* Closes *fd if it is open and marks it closed. Keeps errno. */
static inline void fd_close(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    close(*fd);
    *fd = -1;
    errno = saved;
}

/* `auto_fd int fd = open(...);` Give it away with g_steal_fd(). */
#define auto_fd __attribute__((cleanup(fd_close)))

static inline pthread_mutex_t *mutex_take(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void mutex_release(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Holds `mutex` to the end of the enclosing block. */
#define hold_lock(mutex)                                                                                     \
    pthread_mutex_t *G_PASTE(held_, __LINE__) __attribute__((cleanup(mutex_release), unused)) =              \
        mutex_take(mutex)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)
