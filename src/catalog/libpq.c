#include "catalog/libpq.h"

#include <dlfcn.h>
#include <pthread.h>

Libpq pq;
static char *load_failure;

static void load(void)
{
    void *library = dlopen("libpq.so.5", RTLD_NOW | RTLD_LOCAL);
    bool loaded = library != NULL;
#define LOOK_UP(name) loaded = loaded && (pq.name = dlsym(library, "PQ" #name));
    LIBPQ_FUNCTIONS(LOOK_UP)
    if (!loaded)
        load_failure = g_strdup(dlerror());
}

bool libpq_load(GError **error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return !load_failure || fail(error, BERTH_ERROR_PRECONDITION,
                                 "PostgreSQL needs libpq 14 or later; install libpq5 (%s)", load_failure);
}
