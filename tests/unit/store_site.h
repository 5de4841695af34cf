/* A store in a temporary directory, with a table of roots, for the tests of the store. */
#pragma once

#include "backends.h"
#include "base/cleanup.h"
#include "base/fs.h"
#include "base/io.h"
#include "catalog/db.h"
#include "store/collect.h"
#include "store/manifest.h"
#include "store/s3.h"

#include <string.h>

/* For a call whose last argument is `&error`. */
#define must(call)                                                                                           \
    do {                                                                                                     \
        g_autoptr(GError) error = NULL;                                                                      \
        bool succeeded = (call);                                                                             \
        g_assert_no_error(error);                                                                            \
        g_assert_true(succeeded);                                                                            \
    } while (0)

#define must_fail(call, code, words)                                                                         \
    do {                                                                                                     \
        g_autoptr(GError) error = NULL;                                                                      \
        g_assert_false(call);                                                                                \
        g_assert_error(error, BERTH_ERROR, code);                                                            \
        assert_mentions(error->message, words);                                                              \
    } while (0)

#define ADD_SITE_TEST(name) g_test_add("/" #name, Site, NULL, site_set_up, test_##name, site_tear_down)

#define CTX ctx_background()

typedef struct Site Site;

struct Site {
    Objects watched; /* passes each call on to `objects` */
    Objects *objects;
    /* If set, runs before and after the store touches an object or reads the roots. */
    void (*hook)(Site *site);
    void *hook_data;
    bool no_space;

    char *directory, *packs;
    Catalog *catalog;
    Store *store;
};

static inline void assert_mentions(const char *text, const char *words)
{
    if (!strstr(text, words))
        g_error("\"%s\" does not mention \"%s\"", text, words);
}

static inline void site_run_hook(Site *site)
{
    if (site->hook)
        site->hook(site);
}

#define WATCH(method, ...)                                                                                   \
    Site *site = (Site *)objects;                                                                            \
    site_run_hook(site);                                                                                     \
    __auto_type result = site->objects->method(site->objects, __VA_ARGS__);                                  \
    site_run_hook(site);                                                                                     \
    return result

static inline bool watched_put(Objects *objects, const Ctx *ctx, const char *name, const void *data,
                               size_t size, GError **error)
{
    if (((Site *)objects)->no_space)
        return fail(error, BERTH_ERROR_NO_SPACE, "no room for %s", name);
    WATCH(put, ctx, name, data, size, error);
}

static inline int watched_open(Objects *objects, const Ctx *ctx, const char *name, GError **error)
{
    WATCH(open, ctx, name, error);
}

static inline int64_t watched_size(Objects *objects, const Ctx *ctx, const char *name, GError **error)
{
    WATCH(size, ctx, name, error);
}

static inline bool watched_remove(Objects *objects, const Ctx *ctx, const char *name, GError **error)
{
    WATCH(remove, ctx, name, error);
}

static inline GPtrArray *watched_list(Objects *objects, const Ctx *ctx, GError **error)
{
    WATCH(list, ctx, error);
}

static inline GBytes *watched_read(Objects *objects, const Ctx *ctx, const char *name, uint64_t offset,
                                   size_t size, GError **error)
{
    /* The cache calls it on threads of its own, so there is no hook. */
    Objects *real = ((Site *)objects)->objects;
    return real->read(real, ctx, name, offset, size, error);
}

static inline void watched_free(Objects *objects)
{
    ((Site *)objects)->objects->free(((Site *)objects)->objects);
}

static inline Txn *site_begin(Site *site, TxnMode mode)
{
    Txn *txn;
    must(txn = txn_begin(site->catalog, CTX, mode, &error));
    return txn;
}

static inline void site_exec(Site *site, const char *sql, DbArgs args)
{
    g_autoptr(Txn) txn = site_begin(site, TXN_WRITE);
    must(db_exec(txn, sql, args, &error) && txn_commit(txn, &error));
}

static inline int64_t site_number(Site *site, const char *sql)
{
    g_autoptr(Txn) txn = site_begin(site, TXN_READ);
    int64_t number;
    must(db_get_int(txn, sql, DB_NO_ARGS, &number, &error));
    return number;
}

static inline Objects *site_open_objects(const Site *site, GError **error)
{
    const char *url = g_getenv("TEST_STORE_URL");
    return url ? objects_open_s3(url, NULL, NULL, error) : objects_open_directory(site->packs, error);
}

static inline void site_open(Site *site)
{
    g_autofree char *path = g_build_filename(site->directory, "catalog.db", NULL);
    site->watched =
        (Objects){ watched_put, watched_open, watched_size, watched_remove, watched_list, watched_free };
    must(site->catalog = backend_open_catalog(path, &error));
    must(site->objects = site_open_objects(site, &error));
    site->watched.read = site->objects->read ? watched_read : NULL;
    must(site->store = store_open(site->catalog, &site->watched, "here", &error));
    g_autofree char *cache = g_build_filename(site->directory, "cache", NULL);
    must(store_use_cache(site->store, cache, 64 * MIB, &error));
    site_exec(site, "CREATE TABLE IF NOT EXISTS roots (name TEXT PRIMARY KEY, root BYTEA, note BYTEA)",
              DB_NO_ARGS);
}

static inline void site_close(Site *site)
{
    store_close(site->store);
    catalog_close(site->catalog);
}

/* So that the next read sees what has become of the packs. */
static inline void site_empty_cache(Site *site)
{
    g_autofree char *cache = g_build_filename(site->directory, "cache", NULL);
    site_close(site);
    must(fs_remove_tree(cache, &error));
    site_open(site);
}

static inline void site_set_up(Site *site, const void *data)
{
    must(site->directory = g_dir_make_tmp("berth-store-XXXXXX", &error));
    site->packs = g_build_filename(site->directory, "packs", NULL);
    site_open(site);
}

static inline void site_tear_down(Site *site, const void *data)
{
    site_close(site);
    must(fs_remove_tree(site->directory, &error));
    g_free(site->directory);
    g_free(site->packs);
}

static inline StoreWriter *site_writer(Site *site, uint8_t org)
{
    StoreWriter *writer;
    must(writer = store_writer_new(site->store, CTX, &(Uuid){ { org } }, &(Key){ { org } }, &error));
    return writer;
}

static inline void *root_read(DbRow *from)
{
    StoreRoot *root = g_new0(StoreRoot, 1);
    root->name = db_read_text(from);
    db_read_blob(from, &root->key, sizeof root->key);
    return root;
}

static inline void root_clear(void *root)
{
    g_free(((StoreRoot *)root)->name);
}

static inline GArray *site_roots(void *data, const Ctx *ctx, GError **error)
{
    static const DbRowType type = { "root", root_read, g_free };
    site_run_hook(data);
    Txn *txn = site_begin(data, TXN_READ);
    g_autoptr(GPtrArray) rows =
        db_list(txn, &type, "SELECT name, root FROM roots ORDER BY name", DB_NO_ARGS, NULL);
    txn_free(txn);
    site_run_hook(data);

    GArray *roots = g_array_new(false, false, sizeof(StoreRoot));
    g_array_set_clear_func(roots, root_clear);
    for (guint i = 0; i < rows->len; i++)
        g_array_append_vals(roots, rows->pdata[i], 1);
    return roots;
}

/* Flushes and commits the writer, and makes the manifest a root. */
static inline Key site_commit(Site *site, StoreWriter *writer, const char *name, const Manifest *manifest)
{
    Key root;
    must(manifest_put(writer, CTX, manifest, &root, &error) && store_writer_flush(writer, CTX, &error));
    g_autoptr(Txn) txn = site_begin(site, TXN_DURABLE);
    must(db_exec(txn, "INSERT INTO roots (name, root) VALUES ($1, $2)",
                 DB_ARGS(db_text(name), db_blob(&root, sizeof root)), &error));
    must(store_writer_commit(writer, txn, &error) && txn_commit(txn, &error));
    return root;
}

static inline void site_delete(Site *site, const char *name)
{
    site_exec(site, "DELETE FROM roots WHERE name = $1", DB_ARGS(db_text(name)));
}

static inline CollectReport site_collect(Site *site, int64_t linger_ms)
{
    CollectReport report;
    must(store_collect(site->store, CTX, site_roots, site, linger_ms, &report, &error));
    return report;
}

static inline CheckReport site_check(Site *site)
{
    CheckReport report;
    must(store_check(site->store, CTX, site_roots, site, &report, &error));
    return report;
}

static inline void assert_no_problems(const CheckReport *report)
{
    g_assert_cmpstr(report->problems->len > 0 ? report->problems->pdata[0] : NULL, ==, NULL);
    g_assert_cmpuint(report->problem_count, ==, 0);
}

static inline GPtrArray *site_files(Site *site)
{
    GPtrArray *names;
    must(names = site->objects->read ? site->objects->list(site->objects, CTX, &error)
                                     : fs_list(site->packs, &error));
    return names;
}

static inline guint site_file_count(Site *site)
{
    g_autoptr(GPtrArray) names = site_files(site);
    return names->len;
}

/* After a collection with no linger, the files and the rows are what the roots reach, to the byte. */
static inline void assert_collects_all_garbage(Site *site)
{
    CollectReport collected = site_collect(site, 0);
    g_auto(CheckReport) checked = site_check(site);
    assert_no_problems(&checked);

    g_autoptr(GPtrArray) names = site_files(site);
    int64_t bytes = 0;
    for (guint i = 0; i < names->len; i++)
        bytes += site->objects->size(site->objects, CTX, names->pdata[i], NULL);
    g_assert_cmpint(bytes, ==, checked.bytes);
    g_assert_cmpint(bytes, ==, collected.stored_bytes);
    g_assert_cmpint(names->len, ==, checked.packs);
    g_assert_cmpint(site_number(site, "SELECT COUNT(*) FROM packs"), ==, checked.packs);
    g_assert_cmpint(site_number(site, "SELECT COUNT(*) FROM chunks"), ==, checked.chunks);
    g_assert_cmpint(site_number(site, "SELECT COUNT(*) FROM store_writers"), ==, 0);
}

/* Bytes that do not compress, and are the same for the same seed. `size` is a multiple of 8. */
static inline void fill_noise(void *out, size_t size, uint64_t seed)
{
    uint64_t state = (seed + 1) * 0x9e3779b97f4a7c15;
    for (size_t done = 0; done < size; done += sizeof state) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        memcpy((uint8_t *)out + done, &state, sizeof state);
    }
}

static inline GBytes *noise(size_t size, uint64_t seed)
{
    void *data = g_malloc(size + 8);
    fill_noise(data, (size + 7) / 8 * 8, seed);
    return g_bytes_new_take(data, size);
}
