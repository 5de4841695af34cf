#include "core/operation.h"

#include "base/cleanup.h"
#include "core/internal.h"

#define ANSWER_WITHIN_MS (30 * MS_PER_SECOND)
#define CATALOG_TIMEOUT_MS (30 * MS_PER_SECOND)
#define QUEUE_MAX 64

typedef struct {
    Operation operation;
    OperationPlan plan;
    Turn turn;
    Latch *accepted; /* fired, with the refusal if there is one, once the caller has recorded the operation */
    Latch *ended;

    pthread_mutex_t lock; /* the worker alone changes the row, and only its writes take the lock */
    OperationRow *row;
} Run;

static void run_clear(void *data)
{
    Run *run = data;
    if (run->plan.data)
        run->plan.free_data(run->plan.data);
    sandbox_unref(run->operation.sandbox);
    g_clear_pointer(&run->operation.draft, sandbox_row_free);
    latch_unref(run->accepted);
    latch_unref(run->ended);
    operation_row_free(run->row);
    pthread_mutex_destroy(&run->lock);
}

static void run_unref(Run *run)
{
    g_atomic_rc_box_release_full(run, run_clear);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Run, run_unref)

static void show_row(Run *run, const OperationRow *row)
{
    hold_lock(&run->lock);
    operation_row_free(run->row);
    run->row = operation_row_copy(row);
}

static bool write_draft(Txn *txn, const Operation *operation, GError **error)
{
    /* An operation that was queued behind a delete has no sandbox left to write. */
    g_autoptr(GError) failure = NULL;
    if (!sandbox_row_update(txn, operation->draft, &failure))
        return error_is(failure, BERTH_ERROR_NOT_FOUND) || fail_with(error, failure);
    return !operation->metadata_changed || sandbox_row_update_metadata(txn, operation->draft, error);
}

/* What has been done must be recorded even when the core is closing, so this has a Ctx of its own. */
static bool record(Run *run, const OperationRow *row, bool delete_sandbox, GError **error)
{
    Operation *operation = &run->operation;
    SandboxRow *draft = operation->draft;
    draft->updated_us = clock_wall_us();
    Ctx ctx = ctx_with_timeout(ctx_background(), CATALOG_TIMEOUT_MS);
    g_autoptr(Txn) txn = txn_begin(operation->core->catalog, &ctx, TXN_WRITE, error);
    if (!txn || !operation_row_put(txn, row, error) ||
        !(delete_sandbox ? sandbox_row_delete(txn, &draft->id, error) : write_draft(txn, operation, error)) ||
        !txn_commit(txn, error))
        return false;
    sandbox_set_row(operation->sandbox, draft);
    show_row(run, row);
    return true;
}

bool operation_save(Operation *operation, GError **error)
{
    Run *run = (Run *)operation;
    g_autoptr(OperationRow) row = operation_row_copy(run->row);
    return record(run, row, false, error);
}

void operation_row_end(OperationRow *row, const GError *failure, const char *state)
{
    row->updated_us = row->completed_us = clock_wall_us();
    if (!failure) {
        row->state = OPERATION_SUCCEEDED;
        row->result = json_pack("{s:s}", "state", state);
        return;
    }
    row->state = error_is(failure, BERTH_ERROR_CANCELLED) ? OPERATION_CANCELED : OPERATION_FAILED;
    row->failure = g_error_copy(failure);
}

bool operation_succeed(Operation *operation, GError **error)
{
    Run *run = (Run *)operation;
    bool deleted = run->plan.kind == OPERATION_DELETE;
    g_autoptr(OperationRow) row = operation_row_copy(run->row);
    operation_row_end(row, NULL, deleted ? "deleted" : sandbox_state_names[operation->draft->state]);
    return record(run, row, deleted, error);
}

static void record_failure(Run *run, const GError *failure)
{
    g_autoptr(OperationRow) row = operation_row_copy(run->row);
    operation_row_end(row, failure, NULL);
    log_write(row->state == OPERATION_CANCELED ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "%s %s: %s",
              operation_kind_names[row->kind], id_format(ID_SANDBOX, &row->sandbox).text, failure->message);

    g_autoptr(GError) error = NULL;
    if (record(run, row, false, &error))
        return;
    log_error("cannot record the failure of %s: %s", id_format(ID_OPERATION, &row->id).text, error->message);
    sandbox_set_row(run->operation.sandbox, run->operation.draft);
    show_row(run, row);
}

static void mark_started(Run *run)
{
    hold_lock(&run->lock);
    run->row->state = OPERATION_RUNNING;
    run->row->started_us = run->row->updated_us = clock_wall_us();
}

static void work(Run *run)
{
    Operation *operation = &run->operation;
    turn_wait(&run->turn);
    if (run->row->state == OPERATION_QUEUED)
        mark_started(run);
    operation->draft = sandbox_row(operation->sandbox);

    const Ctx *core_ctx = &operation->core->ctx;
    Ctx undoomed = ctx_with_cancel(core_ctx, sandbox_doomed(operation->sandbox));
    g_autoptr(GError) failure = NULL;
    if (!run->plan.work(operation, run->plan.kind == OPERATION_DELETE ? core_ctx : &undoomed, run->plan.data,
                        &failure))
        record_failure(run, failure);
}

static void run_main(void *data)
{
    g_autoptr(Run) run = data;
    const Turn acceptance = { .previous = run->accepted };
    turn_wait(&acceptance);
    if (!latch_cause(run->accepted))
        work(run);
    sandbox_end_use(run->operation.sandbox);
    turn_end(&run->turn);
    latch_fire(run->ended, NULL);
}

static Run *run_new(Core *core, Sandbox *sandbox, const SandboxRow *subject, OperationPlan plan)
{
    Run *run = g_atomic_rc_box_new0(Run);
    *run = (Run){
        .operation = { core, sandbox_ref(sandbox) },
        .plan = plan,
        .turn = turn_take(sandbox),
        .accepted = latch_new(),
        .ended = latch_new(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .row = g_new(OperationRow, 1),
    };
    int64_t now_us = clock_wall_us();
    *run->row = (OperationRow){
        .id = uuid_random(),
        .org = subject->org,
        .sandbox = subject->id,
        .kind = plan.kind,
        .state = run->turn.previous ? OPERATION_QUEUED : OPERATION_RUNNING,
        .node = g_strdup(core->node),
        .created_us = now_us,
        .updated_us = now_us,
        .started_us = run->turn.previous ? 0 : now_us,
    };
    return run;
}

static bool record_intent(Run *run, const Ctx *ctx, const SandboxRow *subject, GError **error)
{
    g_autoptr(Txn) txn = txn_begin(run->operation.core->catalog, ctx, TXN_WRITE, error);
    return txn && (run->plan.kind != OPERATION_CREATE || sandbox_row_insert(txn, subject, error)) &&
           operation_row_put(txn, run->row, error) && txn_commit(txn, error);
}

/* The worker is started first, since nothing may fail once the intent is on record. */
static bool run_accept(Run *run, const Ctx *ctx, const SandboxRow *subject, GError **error)
{
    Sandbox *sandbox = run->operation.sandbox;
    sandbox_begin_use(sandbox);
    if (!thread_start(run->operation.core->workers, "operation", run_main, g_atomic_rc_box_acquire(run),
                      error)) {
        sandbox_end_use(sandbox);
        turn_end(&run->turn);
        run_unref(run);
        return false;
    }
    g_autoptr(GError) refusal = NULL;
    if (record_intent(run, ctx, subject, &refusal) && run->plan.kind == OPERATION_DELETE) {
        g_autoptr(GError) cause = NULL;
        fail(&cause, BERTH_ERROR_CANCELLED, "the sandbox was deleted");
        latch_fire(sandbox_doomed(sandbox), cause);
    }
    latch_fire(run->accepted, refusal);
    return !refusal || fail_with(error, refusal);
}

OperationRow *operation_run(Core *core, const Ctx *ctx, Sandbox *sandbox, OperationPlan plan, GError **error)
{
    /* The first delete is always let in, since it clears the queue. */
    bool clears = plan.kind == OPERATION_DELETE && !latch_fired(sandbox_doomed(sandbox));
    if (!clears && sandbox_queue_length(sandbox) >= QUEUE_MAX) {
        if (plan.data)
            plan.free_data(plan.data);
        return fail_null(error, BERTH_ERROR_RATE_LIMITED, "%d operations are already waiting on this sandbox",
                         QUEUE_MAX);
    }
    g_autoptr(SandboxRow) subject = sandbox_row(sandbox);
    g_autoptr(Run) run = run_new(core, sandbox, subject, plan);
    if (!run_accept(run, ctx, subject, error))
        return NULL;

    Ctx patience = ctx_with_timeout(ctx, ANSWER_WITHIN_MS);
    ctx_wait_latch(&patience, run->ended, NULL);
    hold_lock(&run->lock);
    return operation_row_copy(run->row);
}
