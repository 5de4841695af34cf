#include "store/collect.h"

#include "store/links.h"

#include <string.h>

typedef struct {
    Reader *reader;
    const Ctx *ctx;
    CheckReport *report;
    GHashTable *whole; /* chunks that authenticate */
    GHashTable *sound; /* records that reach no problem, and so need not be walked for another root */
    GHashTable *packs; /* the names of those that were read */
    void *buffer;

    /* For the root in hand: */
    GHashTable *unsound; /* records that reach a problem */
    GHashTable *noted;   /* the text of each problem */
    GPtrArray *problems; /* the first few of those, in order */
    uint64_t faults;     /* rises each time that a problem is met, or met again */
} Checker;

void check_report_clear(CheckReport *report)
{
    g_clear_pointer(&report->problems, g_ptr_array_unref);
}

/* Damage is noted. Anything else ends the check. */
static bool note(Checker *checker, const GError *cause, const char *missing_pack, GError **error)
{
    if (!error_is(cause, BERTH_ERROR_CORRUPT) && !error_is(cause, BERTH_ERROR_UNSUPPORTED))
        return fail_with(error, cause);
    checker->faults++;
    g_autofree char *text =
        missing_pack ? g_strdup_printf("pack %s is missing", missing_pack) : g_strdup(cause->message);
    if (g_hash_table_add(checker->noted, g_strdup(text)) && checker->problems->len < CHECK_PROBLEMS_MAX)
        g_ptr_array_add(checker->problems, g_steal_pointer(&text));
    return true;
}

static bool check_chunk(Checker *checker, const Key *chunk, const ChunkId *id, GError **error)
{
    if (g_hash_table_contains(checker->whole, id))
        return true;
    ChunkRow row;
    size_t size;
    g_autoptr(GError) cause = NULL;
    if (!reader_find(checker->reader, checker->ctx, chunk, 1, &row, error))
        return false;
    if (!reader_read(checker->reader, checker->ctx, chunk, &row, checker->buffer, &size, &cause))
        return note(checker, cause, reader_missed_pack(checker->reader) ? row.place.pack : NULL, error);

    chunk_set_add(checker->whole, id);
    checker->report->chunks++;
    checker->report->bytes += row.place.size;
    checker->report->packs += g_hash_table_add(checker->packs, g_strdup(row.place.pack));
    return true;
}

static bool check_link(Checker *checker, const Link *link, GError **error)
{
    ChunkId id = chunk_id(&link->chunk);
    if (g_hash_table_contains(checker->sound, &id))
        return true;
    if (g_hash_table_contains(checker->unsound, &id)) {
        checker->faults++;
        return true;
    }
    uint64_t faults = checker->faults;
    if (!check_chunk(checker, &link->chunk, &id, error))
        return false;
    if (link->level == LINK_TO_PAGES || checker->faults > faults)
        return true;

    g_autoptr(GError) cause = NULL;
    g_autoptr(GArray) links = link_follow(checker->reader, checker->ctx, link, &cause);
    if (!links)
        return note(checker, cause, NULL, error);
    for (guint i = 0; i < links->len; i++)
        if (!check_link(checker, &g_array_index(links, Link, i), error))
            return false;
    chunk_set_add(checker->faults > faults ? checker->unsound : checker->sound, &id);
    return true;
}

static bool has_root(const GArray *roots, const Key *key)
{
    for (guint i = 0; i < roots->len; i++)
        if (memcmp(&g_array_index(roots, StoreRoot, i).key, key, sizeof *key) == 0)
            return true;
    return false;
}

static bool check_root(Checker *checker, const StoreRoot *root, StoreRootsFunc *roots, void *data,
                       GError **error)
{
    g_hash_table_remove_all(checker->unsound);
    g_hash_table_remove_all(checker->noted);
    g_ptr_array_set_size(checker->problems, 0);
    if (!check_link(checker, &(Link){ root->key, LINK_TO_MANIFEST }, error))
        return false;
    if (checker->problems->len == 0)
        return true;

    /* It may have been deleted and collected since the check began. */
    g_autoptr(GArray) present = roots(data, checker->ctx, error);
    if (!present || !has_root(present, &root->key))
        return present != NULL;
    CheckReport *report = checker->report;
    report->problem_count += g_hash_table_size(checker->noted);
    for (guint i = 0; i < checker->problems->len && report->problems->len < CHECK_PROBLEMS_MAX; i++)
        g_ptr_array_add(report->problems,
                        g_strdup_printf("%s: %s", root->name, (const char *)checker->problems->pdata[i]));
    return true;
}

bool store_check(Store *store, const Ctx *ctx, StoreRootsFunc *roots, void *data, CheckReport *report,
                 GError **error)
{
    *report = (CheckReport){ .problems = g_ptr_array_new_with_free_func(g_free) };
    g_autoptr(GArray) all = roots(data, ctx, error);
    if (!all)
        return false;

    g_autoptr(Reader) reader = reader_new_for(store, READING_ORIGINALS);
    g_autoptr(GHashTable) whole = chunk_set_new();
    g_autoptr(GHashTable) sound = chunk_set_new();
    g_autoptr(GHashTable) unsound = chunk_set_new();
    g_autoptr(GHashTable) packs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) noted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) problems = g_ptr_array_new_with_free_func(g_free);
    g_autofree void *buffer = g_malloc(CHUNK_MAX_BYTES);
    Checker checker = { reader, ctx, report, whole, sound, packs, buffer, unsound, noted, problems };

    for (guint i = 0; i < all->len; i++) {
        const StoreRoot *root = &g_array_index(all, StoreRoot, i);
        report->locked_roots += root->locked;
        report->roots += !root->locked;
        if (!root->locked && !check_root(&checker, root, roots, data, error))
            return false;
    }
    return true;
}
