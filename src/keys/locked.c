#include "keys/locked.h"

#include "base/cleanup.h"

#include <sys/mman.h>

/* Pages are the process's, as the limit on them is, and are kept once they have been taken. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GQueue vacant = G_QUEUE_INIT;

static bool add_page(GError **error)
{
    size_t size = (size_t)sysconf(_SC_PAGESIZE);
    Key *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return fail_errno(error, "cannot map memory for keys");
    if (mlock(page, size) < 0 || madvise(page, size, MADV_DONTDUMP) < 0 ||
        madvise(page, size, MADV_DONTFORK) < 0) {
        fail(error, BERTH_ERROR_PRECONDITION, "cannot lock memory for keys: %s; raise `ulimit -l`",
             g_strerror(errno));
        munmap(page, size);
        return false;
    }
    for (size_t i = 0; i < size / sizeof *page; i++)
        g_queue_push_tail(&vacant, page + i);
    return true;
}

Key *locked_key_new(GError **error)
{
    hold_lock(&lock);
    return vacant.length > 0 || add_page(error) ? g_queue_pop_head(&vacant) : NULL;
}

void locked_key_free(Key *key)
{
    key_wipe(key);
    hold_lock(&lock);
    g_queue_push_head(&vacant, key);
}
