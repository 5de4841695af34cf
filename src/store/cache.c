#include "store/cache.h"

#include "base/cleanup.h"
#include "base/fs.h"
#include "base/gate.h"
#include "base/thread.h"
#include "store/pack.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define PARTS_PER_PACK (PACK_MAX_BYTES / PART_STRIDE_BYTES)
#define PARTS_AHEAD 3
/* Each holds its part in memory. */
#define FETCHES_MAX 32
#define BLOCK_BYTES 4096

typedef struct {
    GList link;
    char *name; /* PACK.NUMBER */
    uint64_t size;
} Part;

struct PackCache {
    Objects *objects;
    char *path;
    int directory_fd;
    uint64_t max_bytes;
    Gate fetches;
    ThreadGroup *readers_ahead;
    Latch *closing;

    pthread_mutex_t lock; /* also held as files come and go, so that the directory matches the table */
    GHashTable *parts;
    GQueue by_use; /* the one used last comes first */
    uint64_t bytes;
    GHashTable *fetching; /* by name, a latch that fires when it is over */
};

static char *name_of(PartId id)
{
    return g_strdup_printf("%s.%u", id.pack, id.number);
}

static uint64_t footprint(uint64_t size)
{
    return (size / BLOCK_BYTES + 1) * BLOCK_BYTES;
}

static void part_free(void *data)
{
    g_free(((Part *)data)->name);
    g_free(data);
}

static void evict(PackCache *cache, Part *part)
{
    unlinkat(cache->directory_fd, part->name, 0);
    g_queue_unlink(&cache->by_use, &part->link);
    cache->bytes -= footprint(part->size);
    g_hash_table_remove(cache->parts, part->name);
}

static void enter(PackCache *cache, const char *name, uint64_t size)
{
    Part *part = g_new(Part, 1);
    *part = (Part){ { .data = part }, g_strdup(name), size };
    g_hash_table_insert(cache->parts, part->name, part);
    g_queue_push_head_link(&cache->by_use, &part->link);
    cache->bytes += footprint(size);
    while (cache->bytes > cache->max_bytes)
        evict(cache, cache->by_use.tail->data);
}

static bool publish(PackCache *cache, const char *temporary, const char *name, size_t size)
{
    hold_lock(&cache->lock);
    if (g_hash_table_contains(cache->parts, name) ||
        renameat(AT_FDCWD, temporary, cache->directory_fd, name) < 0)
        return false;
    enter(cache, name, size);
    return true;
}

/* Where that fails, as on a full disk, the cache does without. */
static void keep(PackCache *cache, PartId id, const void *contents, size_t size)
{
    g_autofree char *name = name_of(id);
    g_autofree char *temporary = g_build_filename(cache->path, "new-XXXXXX", NULL);
    auto_fd int fd = g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, 0400);
    if (fd >= 0 && !(io_pwrite_all(fd, contents, size, 0, NULL) && publish(cache, temporary, name, size)))
        unlink(temporary);
}

void pack_cache_add(PackCache *cache, const char *pack, const uint8_t *contents, size_t size)
{
    for (size_t start = 0; start < size; start += PART_STRIDE_BYTES)
        keep(cache, (PartId){ pack, (uint32_t)(start / PART_STRIDE_BYTES) }, contents + start,
             MIN(size - start, PART_MAX_BYTES));
}

int pack_cache_peek(PackCache *cache, PartId id)
{
    g_autofree char *name = name_of(id);
    hold_lock(&cache->lock);
    Part *part = g_hash_table_lookup(cache->parts, name);
    if (!part)
        return -1;
    int fd = openat(cache->directory_fd, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        evict(cache, part);
        return -1;
    }
    g_queue_unlink(&cache->by_use, &part->link);
    g_queue_push_head_link(&cache->by_use, &part->link);
    return fd;
}

/* NULL if the caller is now the one to fetch it. */
static Latch *join_fetch(PackCache *cache, const char *name)
{
    hold_lock(&cache->lock);
    Latch *over = g_hash_table_lookup(cache->fetching, name);
    if (!over)
        g_hash_table_insert(cache->fetching, g_strdup(name), latch_new());
    return over ? latch_ref(over) : NULL;
}

static void end_fetch(PackCache *cache, const char *name, const GError *failure)
{
    hold_lock(&cache->lock);
    latch_fire(g_hash_table_lookup(cache->fetching, name), failure);
    g_hash_table_remove(cache->fetching, name);
}

static int fetch(PackCache *cache, const Ctx *ctx, PartId id, GError **error)
{
    g_autoptr(GatePass) pass = gate_enter(&cache->fetches, ctx, error);
    g_autoptr(GBytes) contents =
        pass ? cache->objects->read(cache->objects, ctx, id.pack, (uint64_t)id.number * PART_STRIDE_BYTES,
                                    PART_MAX_BYTES, error)
             : NULL;
    if (!contents)
        return -1;
    keep(cache, id, g_bytes_get_data(contents, NULL), g_bytes_get_size(contents));
    int fd = pack_cache_peek(cache, id);
    return fd >= 0 ? fd : fs_sealed_copy("pack", contents, error);
}

int pack_cache_get(PackCache *cache, const Ctx *ctx, PartId id, GError **error)
{
    g_autofree char *name = name_of(id);
    int fd;
    while ((fd = pack_cache_peek(cache, id)) < 0) {
        g_autoptr(Latch) over = join_fetch(cache, name);
        if (!over) {
            g_autoptr(GError) failure = NULL;
            fd = fetch(cache, ctx, id, &failure);
            /* The others share an outage, but not the end of this caller's own Ctx. */
            end_fetch(cache, name,
                      error_is(failure, BERTH_ERROR_UNAVAILABLE) && ctx_check(ctx, NULL) ? failure : NULL);
            if (failure)
                fail_with(error, failure);
            break;
        }
        if (!ctx_wait_latch(ctx, over, error) || (latch_cause(over) && !fail_with(error, latch_cause(over))))
            break;
    }
    return fd;
}

typedef struct {
    PackCache *cache;
    char pack[PACK_NAME_BYTES];
    uint32_t number;
} Errand;

static void run_errand(void *data)
{
    g_autofree Errand *errand = data;
    Ctx ctx = ctx_with_cancel(ctx_background(), errand->cache->closing);
    int fd = pack_cache_get(errand->cache, &ctx, (PartId){ errand->pack, errand->number }, NULL);
    fd_close(&fd);
}

/* -1 if it is not here, and PART_MAX_BYTES while it is being fetched. */
static int64_t part_size(PackCache *cache, PartId id)
{
    g_autofree char *name = name_of(id);
    hold_lock(&cache->lock);
    const Part *part = g_hash_table_lookup(cache->parts, name);
    return part                                           ? (int64_t)part->size
           : g_hash_table_contains(cache->fetching, name) ? (int64_t)PART_MAX_BYTES
                                                          : -1;
}

void pack_cache_read_ahead(PackCache *cache, PartId id)
{
    if (part_size(cache, id) <= PART_STRIDE_BYTES)
        return;
    for (uint32_t last = MIN(id.number + PARTS_AHEAD, PARTS_PER_PACK - 1); ++id.number <= last;) {
        int64_t size = part_size(cache, id);
        if (size > PART_STRIDE_BYTES)
            continue;
        if (size >= 0)
            return;
        Errand *errand = g_new(Errand, 1);
        *errand = (Errand){ cache, .number = id.number };
        g_strlcpy(errand->pack, id.pack, sizeof errand->pack);
        if (!thread_start(cache->readers_ahead, "read ahead", run_errand, errand, NULL))
            g_free(errand);
    }
}

void pack_cache_drop(PackCache *cache, const char *pack)
{
    hold_lock(&cache->lock);
    for (uint32_t number = 0; number < PARTS_PER_PACK; number++) {
        g_autofree char *name = name_of((PartId){ pack, number });
        Part *part = g_hash_table_lookup(cache->parts, name);
        if (part)
            evict(cache, part);
    }
}

GPtrArray *pack_cache_list(PackCache *cache)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GPtrArray *packs = g_ptr_array_new_with_free_func(g_free);
    hold_lock(&cache->lock);
    for (const GList *link = cache->by_use.head; link; link = link->next) {
        const char *name = ((const Part *)link->data)->name;
        g_autofree char *pack = g_strndup(name, strcspn(name, "."));
        if (!g_hash_table_contains(seen, pack)) {
            g_hash_table_add(seen, pack);
            g_ptr_array_add(packs, g_steal_pointer(&pack));
        }
    }
    return packs;
}

static bool take_over(PackCache *cache, GError **error)
{
    g_autoptr(GPtrArray) names = fs_list(cache->path, error);
    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        struct stat info;
        if (strchr(name, '.') && fstatat(cache->directory_fd, name, &info, AT_SYMLINK_NOFOLLOW) == 0)
            enter(cache, name, (uint64_t)info.st_size);
        else
            unlinkat(cache->directory_fd, name, 0);
    }
    return names != NULL;
}

PackCache *pack_cache_open(Objects *objects, const char *path, uint64_t max_bytes, GError **error)
{
    PackCache *cache = g_new(PackCache, 1);
    *cache = (PackCache){
        .objects = objects,
        .path = g_strdup(path),
        .directory_fd = -1,
        .max_bytes = max_bytes,
        .readers_ahead = thread_group_new(),
        .closing = latch_new(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .parts = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, part_free),
        .fetching = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)latch_unref),
    };
    if (gate_init(&cache->fetches, FETCHES_MAX, error) && fs_make_dirs(path, error) &&
        (cache->directory_fd = fs_open_read(path, error)) >= 0 && take_over(cache, error))
        return cache;
    pack_cache_close(cache);
    return NULL;
}

void pack_cache_close(PackCache *cache)
{
    latch_fire(cache->closing, NULL);
    thread_group_join(cache->readers_ahead);
    latch_unref(cache->closing);
    g_hash_table_unref(cache->parts);
    g_hash_table_unref(cache->fetching);
    gate_clear(&cache->fetches);
    fd_close(&cache->directory_fd);
    g_free(cache->path);
    g_free(cache);
}
