#include "core/storage.h"

#include "catalog/roots.h"
#include "catalog/snapshots.h"
#include "core/api_keys.h"
#include "core/internal.h"
#include "core/rolling.h"
#include "core/roots.h"

#include <inttypes.h>

/* A server that is often restarted still gets round to it. */
#define FIRST_COLLECTION_MS MS_PER_MINUTE

static void store_root_clear(void *data)
{
    StoreRoot *root = data;
    key_wipe(&root->key);
    g_free(root->name);
}

static GPtrArray *read_roots(Core *core, const Ctx *ctx, GError **error)
{
    g_autoptr(Txn) txn = txn_begin(core->catalog, ctx, TXN_READ, error);
    return txn ? root_rows_all(txn, error) : NULL;
}

static GArray *open_roots(void *core, const Ctx *ctx, GError **error)
{
    g_autoptr(GPtrArray) rows = read_roots(core, ctx, error);
    if (!rows)
        return NULL;
    g_autoptr(GArray) roots = g_array_sized_new(FALSE, TRUE, sizeof(StoreRoot), rows->len);
    g_array_set_clear_func(roots, store_root_clear);
    g_array_set_size(roots, rows->len);
    for (guint i = 0; i < rows->len; i++) {
        RootRow *row = rows->pdata[i];
        StoreRoot *root = &g_array_index(roots, StoreRoot, i);
        root->name = g_steal_pointer(&row->name);
        root->org = row->org;
        g_autoptr(GError) failure = NULL;
        if (root_open(core, ctx, &row->org, row->root, &root->key, &failure))
            continue;
        root->locked = error_is(failure, BERTH_ERROR_REVOKED) || error_is(failure, BERTH_ERROR_UNAVAILABLE);
        if (!root->locked) {
            fail_with(error, failure);
            fail_prefix(error, "%s", root->name);
            return NULL;
        }
    }
    return g_steal_pointer(&roots);
}

/* On a full disk this fails, and collection is wanted all the more. */
static void drop_old_snapshots(Core *core, const Ctx *ctx)
{
    g_autoptr(GPtrArray) sandboxes = sandboxes_all(core->sandboxes);
    for (guint i = 0; i < sandboxes->len; i++) {
        g_autoptr(SandboxRow) row = sandbox_row(sandboxes->pdata[i]);
        if (!uuid_is_nil(&row->head_snapshot))
            rolling_thin(core, row);
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(Txn) txn = txn_begin(core->catalog, ctx, TXN_WRITE, &error);
    if (!(txn && snapshot_rows_expire(txn, &error) && txn_commit(txn, &error)) && ctx_check(ctx, NULL))
        log_warning("cannot delete expired snapshots: %s", error->message);
}

static bool collect(Core *core, const Ctx *ctx, int64_t linger_ms, CollectReport *report, GError **error)
{
    g_autoptr(GatePass) pass = gate_enter(&core->collections, ctx, error);
    if (!pass)
        return false;
    drop_old_snapshots(core, ctx);
    return store_collect(core->store, ctx, open_roots, core, linger_ms, report, error);
}

bool storage_collect(Core *core, const Ctx *ctx, const Caller *caller, CollectReport *report, GError **error)
{
    return caller_require(caller, ROLE_OPERATOR, error) && collect(core, ctx, 0, report, error);
}

bool storage_check(Core *core, const Ctx *ctx, const Caller *caller, CheckReport *report, GError **error)
{
    return caller_require(caller, ROLE_OPERATOR, error) &&
           store_check(core->store, ctx, open_roots, core, report, error);
}

static void collector_main(void *data)
{
    Core *core = data;
    int64_t interval_ms = core->config->store.collect_interval_ms;
    for (int64_t wait_ms = MIN(interval_ms, FIRST_COLLECTION_MS); ctx_sleep(&core->ctx, wait_ms, NULL);
         wait_ms = interval_ms) {
        CollectReport report;
        g_autoptr(GError) error = NULL;
        if (collect(core, &core->ctx, core->config->store.linger_ms, &report, &error))
            log_debug("collected %" PRIu64 " chunks; the store holds %" PRIu64 " bytes",
                      report.chunks_removed, report.stored_bytes);
        else if (ctx_check(&core->ctx, NULL))
            log_warning("cannot collect the store's garbage: %s", error->message);
    }
}

bool storage_start_collector(Core *core, GError **error)
{
    return thread_start(core->workers, "collector", collector_main, core, error);
}
