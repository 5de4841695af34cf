#include "core/adopt.h"

#include "core/admission.h"
#include "core/housekeeping.h"
#include "core/internal.h"
#include "core/operation.h"
#include "core/placement.h"

/* Ends the operations that were under way, and removes the rows of sandboxes that were coming or going. */
static bool settle_operations(Core *core, Txn *txn, GError **error)
{
    g_autoptr(GPtrArray) rows = operation_rows_unfinished(txn, core->node, error);
    if (!rows)
        return false;
    g_autoptr(GError) interrupted = NULL;
    fail(&interrupted, BERTH_ERROR_UNAVAILABLE,
         "the server stopped before this was done, and it has been undone");
    for (guint i = 0; i < rows->len; i++) {
        OperationRow *row = rows->pdata[i];
        operation_row_end(row, row->kind == OPERATION_DELETE ? NULL : interrupted, "deleted");
        if (!operation_row_put(txn, row, error) ||
            (row->kind != OPERATION_UPDATE && !sandbox_row_delete(txn, &row->sandbox, error)))
            return false;
    }
    return true;
}

static Machine *take_machine(GPtrArray *machines, const SandboxRow *row)
{
    for (guint i = 0; i < machines->len; i++) {
        Machine *machine = machines->pdata[i];
        if (uuid_equal(machine_id(machine), &row->machine) && machine_epoch(machine) == row->epoch)
            return g_ptr_array_steal_index_fast(machines, i);
    }
    return NULL;
}

static bool adopt_sandbox(Core *core, Txn *txn, SandboxRow *row, GPtrArray *machines, GError **error)
{
    if (row->state == SANDBOX_DELETING)
        return sandbox_row_delete(txn, &row->id, error);

    /* Use is saved only now and then, and a sandbox must not be taken for idle early. */
    int64_t now_us = clock_wall_us();
    row->active_us = MIN(now_us, row->active_us + ACTIVITY_SAVE_INTERVAL_MS * US_PER_MS);
    g_autoptr(Sandbox) sandbox = sandboxes_add(core->sandboxes, row);
    if (row->state == SANDBOX_FAILED)
        return true;

    /* The watcher may see this machine end at any moment, and then waits for this turn. */
    g_auto(Turn) turn = turn_take(sandbox);
    g_autoptr(Machine) machine = take_machine(machines, row);
    if (machine) {
        admission_assume(core->admission, row->resources.memory_mib);
        sandbox_set_machine(sandbox, machine);
    }
    const GError *ending = machine ? latch_cause(machine_ended(machine)) : NULL;
    if (machine && !ending)
        return true;

    placement_fail(core, sandbox, row,
                   ending ? ending->message
                          : "the keeper died, or the host restarted, while no server was running");
    log_warning("%s failed: %s", id_format(ID_SANDBOX, &row->id).text, row->failure);
    sandbox_set_row(sandbox, row);
    return sandbox_row_update(txn, row, error);
}

static bool adopt_sandboxes(Core *core, GPtrArray *machines, GError **error)
{
    g_autoptr(Txn) txn = txn_begin(core->catalog, &core->ctx, TXN_WRITE, error);
    g_autoptr(GPtrArray) rows =
        txn && settle_operations(core, txn, error) ? sandbox_rows_on_node(txn, core->node, error) : NULL;
    if (!rows)
        return false;
    for (guint i = 0; i < rows->len; i++)
        if (!adopt_sandbox(core, txn, rows->pdata[i], machines, error))
            return false;
    return txn_commit(txn, error);
}

bool adopt_all(Core *core, GError **error)
{
    g_autoptr(GPtrArray) machines = machines_adopt(core->machines, &core->ctx, error);
    guint found = machines ? machines->len : 0;
    if (!machines || !adopt_sandboxes(core, machines, error))
        return false;
    for (guint i = 0; i < machines->len; i++)
        machine_stop(machines->pdata[i], "it belongs to no sandbox");
    if (found > 0)
        log_info("adopted %u running sandboxes, and ended %u machines that had none", found - machines->len,
                 machines->len);
    return true;
}
