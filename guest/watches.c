#include "watches.h"

#include "describe.h"
#include "files.h"
#include "watch.h"

#include <stdio.h>
#include <string.h>

#define KEPT_MAX 64

typedef struct {
    Watch *watch; /* NULL for a free place */
    GuestId id;
    bool busy, with_entries;
    char attribute_prefix[64];
    Connection *connection; /* while changes are read */
} Watcher;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static Watcher kept[KEPT_MAX];

static bool send_change(void *data, GuestChangeKind kind, const char *path, const char *name, Error *error)
{
    const Watcher *watcher = data;
    const GuestFileRequest how = { .flags = GUEST_FILE_DETAILS,
                                   .attribute_prefix = watcher->attribute_prefix };
    struct stat status;
    bool with_entry = watcher->with_entries && kind != GUEST_CHANGE_REMOVE && kind != GUEST_CHANGE_RENAME &&
                      lstat(path, &status) == 0;
    return (!with_entry || describe_as_asked(watcher->connection, &how, path, &status, error)) &&
           connection_send(watcher->connection, GUEST_CHANGE, guest_change_codec,
                           &(GuestChange){ kind, name }, error);
}

static bool follow(Watcher *watcher, Error *error)
{
    Connection *connection = watcher->connection;
    bool ok = connection_send_ok(connection, error);
    while (ok)
        ok = connection_flush(connection, error) &&
             connection_wait(connection, &(struct pollfd){ watch_fd(watcher->watch), POLLIN }, -1, error) &&
             watch_read(watcher->watch, send_change, watcher, error);
    return false;
}

static bool keep(const Watcher *watcher, Error *error)
{
    hold(&lock);
    for (Watcher *place = kept; place < kept + KEPT_MAX; place++) {
        if (!place->watch) {
            *place = *watcher;
            return true;
        }
    }
    return fail(error, EAGAIN, "the sandbox keeps %d watches; stop one first", KEPT_MAX);
}

bool call_watch(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    if (!file_call_decode(&call, frame, error))
        return false;
    const GuestFileRequest *request = &call.request;
    Watcher watcher = { watch_open(call.path, request->flags & GUEST_FILE_RECURSIVE, error),
                        request->watch_id, .with_entries = request->flags & GUEST_FILE_DETAILS,
                        .connection = connection };
    if (!watcher.watch)
        return false;
    snprintf(watcher.attribute_prefix, sizeof watcher.attribute_prefix, "%s", request->attribute_prefix);
    if (request->flags & GUEST_FILE_KEEP ? keep(&watcher, error) : follow(&watcher, error))
        return connection_send_ok(connection, error);
    watch_free(watcher.watch);
    return false;
}

static Watcher *find(const GuestId *id)
{
    for (Watcher *place = kept; place < kept + KEPT_MAX; place++)
        if (place->watch && memcmp(&place->id, id, sizeof *id) == 0)
            return place;
    return NULL;
}

static Watcher *acquire(const Frame *frame, Error *error)
{
    GuestId id;
    if (!request_decode(frame, guest_id_codec, &id, error))
        return NULL;
    hold(&lock);
    Watcher *watcher;
    while ((watcher = find(&id)) && watcher->busy)
        pthread_cond_wait(&released, &lock);
    if (watcher)
        watcher->busy = true;
    else
        error_set(error, ENOENT, "there is no such watch");
    return watcher;
}

static void release(Watcher *watcher, bool for_good)
{
    if (for_good)
        watch_free(watcher->watch);
    hold(&lock);
    watcher->busy = false;
    if (for_good)
        watcher->watch = NULL;
    pthread_cond_broadcast(&released);
}

bool call_watch_read(Connection *connection, const Frame *frame, Error *error)
{
    Watcher *watcher = acquire(frame, error);
    if (!watcher)
        return false;
    watcher->connection = connection;
    bool ok = watch_read(watcher->watch, send_change, watcher, error);
    release(watcher, false);
    return ok && connection_send_ok(connection, error);
}

bool call_watch_close(Connection *connection, const Frame *frame, Error *error)
{
    Watcher *watcher = acquire(frame, error);
    if (watcher)
        release(watcher, true);
    return watcher && connection_send_ok(connection, error);
}
