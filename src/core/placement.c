#include "core/placement.h"

#include "core/admission.h"
#include "core/bases.h"
#include "core/internal.h"
#include "core/pool.h"
#include "core/prime.h"
#include "core/spec.h"

#define CATALOG_TIMEOUT_MS (30 * MS_PER_SECOND)

static bool hand_over(Machine *machine, const Ctx *ctx, const Base *base, const SandboxRow *row, GBytes *env,
                      GError **error)
{
    StringList variables = { g_bytes_get_data(env, NULL), (uint32_t)g_bytes_get_size(env) };
    return machine_claim(machine, ctx, row->epoch, error) &&
           prime_identity(machine, ctx, base->template, &row->id, variables, error);
}

static Machine *from_pool(Core *core, const Ctx *ctx, Base *base, const SandboxRow *row, GBytes *env)
{
    g_autoptr(MachineOnTrial) machine = pools_take(core->pools, base);
    g_autoptr(GError) error = NULL;
    if (!machine || hand_over(machine, ctx, base, row, env, &error))
        return g_steal_pointer(&machine);
    if (ctx_check(ctx, NULL))
        log_warning("passing over a pooled machine: %s", error->message);
    return NULL;
}

static Machine *from_base(Core *core, const Ctx *ctx, Base *base, const SandboxRow *row, GBytes *env,
                          GError **error)
{
    g_autoptr(MachineOnTrial) machine =
        ctx_check(ctx, error) ? base_start_machine(core, ctx, base, error) : NULL;
    return machine && hand_over(machine, ctx, base, row, env, error) ? g_steal_pointer(&machine) : NULL;
}

static bool start(Core *core, const Ctx *ctx, Sandbox *sandbox, SandboxRow *draft, GError **error)
{
    int64_t began_us = clock_monotonic_us();
    g_autoptr(GBytes) env = spec_open_env(core, ctx, draft, error);
    g_autoptr(Base) base = env ? bases_get(core->bases, ctx, draft->resources, error) : NULL;
    if (!base)
        return false;

    draft->epoch++;
    pools_begin_start(core->pools);
    g_autoptr(Machine) machine = from_pool(core, ctx, base, draft, env);
    const char *origin = machine ? "the pool" : "its base";
    if (!machine)
        machine = from_base(core, ctx, base, draft, env, error);
    pools_end_start(core->pools);
    if (!machine)
        return false;

    sandbox_set_machine(sandbox, machine);
    draft->state = SANDBOX_RUNNING;
    draft->machine = *machine_id(machine);
    draft->template_digest = g_strdup(base->template->digest);
    draft->runtime = g_strdup(base->host->name);
    draft->accelerated = base->host->accelerated;
    log_info("%s started from %s in %.1f ms, as machine %s", id_format(ID_SANDBOX, &draft->id).text, origin,
             (double)(clock_monotonic_us() - began_us) / US_PER_MS, id_format("", &draft->machine).text);
    /* Had it ended before it was ours, nobody would have known whose it was. */
    if (!latch_fired(machine_ended(machine)))
        return true;
    sandbox_set_machine(sandbox, NULL);
    return fail_with(error, latch_cause(machine_ended(machine)));
}

bool placement_start(Core *core, const Ctx *ctx, Sandbox *sandbox, SandboxRow *draft, GError **error)
{
    if (start(core, ctx, sandbox, draft, error))
        return true;
    admission_release(core->admission, draft->resources.memory_mib);
    return false;
}

void placement_stop(Core *core, Sandbox *sandbox, SandboxRow *draft, const char *reason)
{
    draft->machine = (Uuid){ 0 };
    g_autoptr(Machine) machine = sandbox_machine(sandbox);
    if (!machine)
        return;
    machine_stop(machine, reason);
    sandbox_set_machine(sandbox, NULL);
    admission_release(core->admission, draft->resources.memory_mib);
    pools_review(core->pools);
}

void placement_fail(Core *core, Sandbox *sandbox, SandboxRow *draft, const char *reason)
{
    placement_stop(core, sandbox, draft, reason);
    draft->state = SANDBOX_FAILED;
    draft->updated_us = clock_wall_us();
    g_free(draft->failure);
    draft->failure = g_strdup(reason);
}

static bool runs_on(Sandbox *sandbox, const Machine *machine)
{
    g_autoptr(Machine) its = sandbox_machine(sandbox);
    return its == machine;
}

static void record_ending(Core *core, Sandbox *sandbox, Machine *machine)
{
    g_auto(Turn) turn = turn_take(sandbox);
    turn_wait(&turn);
    if (!runs_on(sandbox, machine))
        return;
    g_autoptr(SandboxRow) draft = sandbox_row(sandbox);
    placement_fail(core, sandbox, draft, latch_cause(machine_ended(machine))->message);
    log_warning("%s failed: %s", id_format(ID_SANDBOX, &draft->id).text, draft->failure);

    Ctx ctx = ctx_with_timeout(ctx_background(), CATALOG_TIMEOUT_MS);
    g_autoptr(GError) error = NULL;
    g_autoptr(Txn) txn = txn_begin(core->catalog, &ctx, TXN_WRITE, &error);
    if (!txn || !sandbox_row_update(txn, draft, &error) || !txn_commit(txn, &error))
        log_error("cannot record that: %s", error->message);
    sandbox_set_row(sandbox, draft);
}

void placement_machine_ended(Core *core, Machine *machine)
{
    g_autoptr(GPtrArray) sandboxes = sandboxes_all(core->sandboxes);
    for (guint i = 0; i < sandboxes->len; i++)
        if (runs_on(sandboxes->pdata[i], machine))
            record_ending(core, sandboxes->pdata[i], machine);
    pools_review(core->pools);
}
