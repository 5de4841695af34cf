#include "core/lifecycle.h"

#include "core/admission.h"
#include "core/bases.h"
#include "core/housekeeping.h"
#include "core/internal.h"
#include "core/operation.h"
#include "core/placement.h"
#include "core/spec.h"

static bool create_work(Operation *operation, const Ctx *ctx, void *data, GError **error)
{
    if (placement_start(operation->core, ctx, operation->sandbox, operation->draft, error) &&
        operation_succeed(operation, error))
        return true;
    placement_fail(operation->core, operation->sandbox, operation->draft, (*error)->message);
    return false;
}

OperationRow *sandbox_create(Core *core, const Ctx *ctx, const Caller *caller, const SandboxSpec *spec,
                             GError **error)
{
    g_autoptr(SandboxRow) row = spec_to_row(core, ctx, caller, spec, error);
    if (!row || !admission_reserve(core->admission, row->resources.memory_mib, error))
        return NULL;

    g_autoptr(Sandbox) sandbox = sandboxes_add(core->sandboxes, row);
    OperationRow *operation =
        operation_run(core, ctx, sandbox, (OperationPlan){ OPERATION_CREATE, create_work }, error);
    if (!operation) {
        sandboxes_remove(core->sandboxes, sandbox);
        admission_release(core->admission, row->resources.memory_mib);
    }
    housekeeping_note_timeout(core->housekeeping, row->idle_timeout_ms);
    return operation;
}

typedef struct {
    json_t *metadata;
    bool sets_timeout, sets_action;
    int64_t idle_timeout_ms;
    IdleAction idle_action;
} Update;

static void update_free(void *data)
{
    Update *update = data;
    json_decref(update->metadata);
    g_free(update);
}

static bool update_work(Operation *operation, const Ctx *ctx, void *data, GError **error)
{
    const Update *update = data;
    if (!ctx_check(ctx, error))
        return false;
    SandboxRow *draft = operation->draft;
    if (update->metadata) {
        json_decref(draft->metadata);
        draft->metadata = json_incref(update->metadata);
        operation->metadata_changed = true;
    }
    if (update->sets_timeout)
        draft->idle_timeout_ms = update->idle_timeout_ms;
    if (update->sets_action)
        draft->idle_action = update->idle_action;
    if (operation_succeed(operation, error)) {
        housekeeping_note_timeout(operation->core->housekeeping, draft->idle_timeout_ms);
        return true;
    }
    sandbox_row_free(draft);
    operation->draft = sandbox_row(operation->sandbox);
    return false;
}

OperationRow *sandbox_update(Core *core, const Ctx *ctx, const Caller *caller, const Uuid *id,
                             const SandboxChange *change, GError **error)
{
    g_autoptr(Sandbox) sandbox = sandboxes_find(core->sandboxes, &caller->org, id, error);
    if (!sandbox || !spec_check_metadata(change->metadata, error))
        return NULL;
    Update *update = g_new(Update, 1);
    *update = (Update){
        .metadata = json_deep_copy(change->metadata),
        .sets_timeout = change->idle_timeout_ms != NULL,
        .sets_action = change->idle_action != NULL,
        .idle_timeout_ms = change->idle_timeout_ms ? *change->idle_timeout_ms : 0,
        .idle_action = change->idle_action ? *change->idle_action : IDLE_SUSPEND,
    };
    return operation_run(core, ctx, sandbox,
                         (OperationPlan){ OPERATION_UPDATE, update_work, update, update_free }, error);
}

static bool delete_work(Operation *operation, const Ctx *ctx, void *data, GError **error)
{
    /* The operation is on record, so the next server would finish this one even if the state were not. */
    operation->draft->state = SANDBOX_DELETING;
    operation_save(operation, NULL);
    placement_stop(operation->core, operation->sandbox, operation->draft, "the sandbox was deleted");
    if (!operation_succeed(operation, error))
        return false;
    sandboxes_remove(operation->core->sandboxes, operation->sandbox);
    log_info("%s deleted", id_format(ID_SANDBOX, &operation->draft->id).text);
    return true;
}

OperationRow *sandbox_delete(Core *core, const Ctx *ctx, const Caller *caller, const Uuid *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = sandboxes_find(core->sandboxes, &caller->org, id, error);
    return sandbox
               ? operation_run(core, ctx, sandbox, (OperationPlan){ OPERATION_DELETE, delete_work }, error)
               : NULL;
}

SandboxRow *sandbox_get(Core *core, const Ctx *ctx, const Caller *caller, const Uuid *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = sandboxes_find(core->sandboxes, &caller->org, id, error);
    return sandbox ? sandbox_row(sandbox) : NULL;
}

GPtrArray *sandbox_list(Core *core, const Ctx *ctx, const Caller *caller, const SandboxFilter *filter,
                        GError **error)
{
    g_autoptr(Txn) txn = txn_begin(core->catalog, ctx, TXN_READ, error);
    return txn ? sandbox_rows_list(txn, &caller->org, filter, error) : NULL;
}

OperationRow *operation_get(Core *core, const Ctx *ctx, const Caller *caller, const Uuid *id, GError **error)
{
    g_autoptr(Txn) txn = txn_begin(core->catalog, ctx, TXN_READ, error);
    OperationRow *row = txn ? operation_row_get(txn, &caller->org, id, error) : NULL;
    if (row && row->kind == OPERATION_CREATE && !operation_has_ended(row))
        row->progress = bases_progress(core->bases);
    return row;
}
