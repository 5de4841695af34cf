#include "core/housekeeping.h"

#include "base/bell.h"
#include "core/bases.h"
#include "core/command_session.h"
#include "core/idempotency.h"
#include "core/internal.h"
#include "core/lifecycle.h"
#include "core/sandbox.h"

#define SWEEP_INTERVAL_US (60 * US_PER_SECOND)
#define WAIT_MIN_MS 50
#define EXPIRY_BATCH 1000

struct Housekeeping {
    Core *core;
    Bell bell;
};

static void delete_idle(Core *core, Sandbox *sandbox)
{
    g_autoptr(SandboxRow) row = sandbox_row(sandbox);
    log_info("%s has been idle for %s", id_format(ID_SANDBOX, &row->id).text,
             duration_format(row->idle_timeout_ms).text);
    /* Long enough to be accepted. It need not be waited for. */
    Ctx brief = ctx_with_timeout(&core->ctx, WAIT_MIN_MS);
    g_autoptr(GError) error = NULL;
    g_autoptr(OperationRow) operation =
        sandbox_delete(core, &brief, &(Caller){ .org = row->org }, &row->id, &error);
    if (!operation && !error_is(error, BERTH_ERROR_NOT_FOUND))
        log_warning("cannot delete %s yet: %s", id_format(ID_SANDBOX, &row->id).text, error->message);
}

/* Returns how long it can be before another could time out. */
static int64_t act_on_idle(Core *core, GPtrArray *sandboxes)
{
    int64_t wait_ms = ACTIVITY_SAVE_INTERVAL_MS;
    for (guint i = 0; i < sandboxes->len; i++) {
        Idleness idle = sandbox_idleness(sandboxes->pdata[i]);
        if (idle.timeout_ms == 0 || idle.action != IDLE_DELETE)
            continue;
        int64_t left_ms = idle.timeout_ms - (clock_wall_us() - idle.active_us) / US_PER_MS;
        if (left_ms <= 0 && sandbox_doom_if_unused(sandboxes->pdata[i], idle.active_us))
            delete_idle(core, sandboxes->pdata[i]);
        else
            wait_ms = MIN(wait_ms, left_ms);
    }
    return MAX(wait_ms, WAIT_MIN_MS);
}

static bool save_activity(Core *core, GPtrArray *sandboxes, GError **error)
{
    g_autoptr(Txn) txn = NULL;
    for (guint i = 0; i < sandboxes->len; i++) {
        Sandbox *sandbox = sandboxes->pdata[i];
        int64_t active_us = sandbox_idleness(sandbox).active_us;
        if (!sandbox_mark_activity_saved(sandbox, active_us))
            continue;
        if ((!txn && !(txn = txn_begin(core->catalog, &core->ctx, TXN_WRITE, error))) ||
            !sandbox_row_set_active(txn, sandbox_id(sandbox), active_us, error))
            return false;
    }
    return !txn || txn_commit(txn, error);
}

static bool expire_operations(Core *core, GError **error)
{
    int64_t before_us = clock_wall_us() - OPERATION_LIFETIME_MS * US_PER_MS;
    for (int64_t deleted = EXPIRY_BATCH; deleted == EXPIRY_BATCH;) {
        g_autoptr(Txn) txn = txn_begin(core->catalog, &core->ctx, TXN_WRITE, error);
        deleted = txn ? operation_rows_expire(txn, before_us, EXPIRY_BATCH, error) : -1;
        if (deleted < 0 || !txn_commit(txn, error))
            return false;
    }
    return true;
}

static bool sweep(Core *core, GError **error)
{
    bases_maintain(core->bases);
    return expire_operations(core, error) && idempotency_expire(core, &core->ctx, error) &&
           command_sessions_expire(core, &core->ctx, error);
}

static void housekeeping_main(void *data)
{
    Housekeeping *housekeeping = data;
    Core *core = housekeeping->core;
    int64_t sweep_us = clock_monotonic_us() + SWEEP_INTERVAL_US, wait_ms;
    do {
        g_autoptr(GPtrArray) sandboxes = sandboxes_all(core->sandboxes);
        wait_ms = act_on_idle(core, sandboxes);
        bool sweep_due = clock_monotonic_us() >= sweep_us;
        if (sweep_due)
            sweep_us = clock_monotonic_us() + SWEEP_INTERVAL_US;
        g_autoptr(GError) error = NULL;
        if (!(save_activity(core, sandboxes, &error) && (!sweep_due || sweep(core, &error))) &&
            ctx_check(&core->ctx, NULL))
            log_warning("housekeeping: %s", error->message);
    } while (bell_wait(&housekeeping->bell, &core->ctx, wait_ms));
}

Housekeeping *housekeeping_new(Core *core, GError **error)
{
    Housekeeping *housekeeping = g_new(Housekeeping, 1);
    housekeeping->core = core;
    if (bell_init(&housekeeping->bell, error) &&
        thread_start(core->workers, "housekeeping", housekeeping_main, housekeeping, error))
        return housekeeping;
    housekeeping_free(housekeeping);
    return NULL;
}

void housekeeping_free(Housekeeping *housekeeping)
{
    bell_clear(&housekeeping->bell);
    g_free(housekeeping);
}

void housekeeping_note_timeout(Housekeeping *housekeeping, int64_t timeout_ms)
{
    if (timeout_ms > 0 && timeout_ms <= ACTIVITY_SAVE_INTERVAL_MS)
        bell_ring(&housekeeping->bell);
}
