/* `berth review`. The copy boots from the disk alone, so none of the source's processes runs in it, and
 * nothing that was only in their memory or their environment is there to be found. */
#include "base/uuid.h"
#include "cli/cli.h"
#include "cli/exec.h"
#include "cli/remote_sandbox.h"
#include "cli/remote_snapshot.h"

/* This only runs out if we are killed before we have deleted the checkpoint. */
#define CHECKPOINT_LIFETIME "10m"

/* Sets one of the two ids. */
static bool find_source(Remote *remote, const Ctx *ctx, const char *reference, char **sandbox,
                        char **snapshot, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (!g_str_has_prefix(reference, ID_SNAPSHOT))
        *sandbox = remote_sandbox_resolve(remote, ctx, reference, &cause);
    if (error_is(cause, BERTH_ERROR_NOT_FOUND))
        g_clear_error(&cause);
    if (!cause && !g_str_has_prefix(reference, ID_SANDBOX))
        *snapshot = remote_snapshot_resolve(remote, ctx, NULL, reference, &cause);

    if (cause && !error_is(cause, BERTH_ERROR_NOT_FOUND))
        return fail_with(error, cause);
    if (*sandbox && *snapshot)
        return fail(error, BERTH_ERROR_CONFLICT, "'%s' matches a sandbox and a snapshot; name %s or %s",
                    reference, *sandbox, *snapshot);
    return *sandbox || *snapshot ||
           fail(error, BERTH_ERROR_NOT_FOUND,
                "no sandbox or snapshot matches '%s'; `berth ls` and `berth snapshot ls` list them",
                reference);
}

static char *copy_snapshot(Remote *remote, const Interrupts *interrupts, const char *snapshot, GError **error)
{
    g_autoptr(json_t) request = json_pack("{ss sb s{} s{s{ss}}}", "snapshot", snapshot, "memory", false,
                                          "env", "network_policy", "egress", "default_action", "deny");
    temporary_make_disposable(request);
    return remote_sandbox_create(remote, interrupts, request, error);
}

/* The copy keeps the data that it needs, so the checkpoint can go at once. Only the answer names that, so the
 * wait for it outlasts the first interrupt. */
static char *copy_sandbox(Remote *remote, const Interrupts *interrupts, const char *sandbox, GError **error)
{
    Ctx patient = ctx_with_cancel(ctx_background(), interrupts->second);
    g_autoptr(json_t) request = json_pack("{sbss}", "memory", false, "expires_in", CHECKPOINT_LIFETIME);
    g_autofree char *snapshot = remote_snapshot_take(remote, &patient, sandbox, request, error);
    if (!snapshot)
        return NULL;
    char *copy = copy_snapshot(remote, interrupts, snapshot, error);
    remote_snapshot_delete(remote, &patient, snapshot, NULL);
    return copy;
}

/* Returns 0 once the copy runs; otherwise the status to end with. */
static int start(Remote *remote, const char *reference, char **copy, GError **error)
{
    g_autoptr(Interrupts) interrupts = interrupts_watch(error);
    if (!interrupts)
        return CLI_FAILED;
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->first);
    g_autofree char *sandbox = NULL;
    g_autofree char *snapshot = NULL;
    if (find_source(remote, &ctx, reference, &sandbox, &snapshot, error))
        *copy = sandbox ? copy_sandbox(remote, interrupts, sandbox, error)
                        : copy_snapshot(remote, interrupts, snapshot, error);
    return *copy && ctx_check(&ctx, error) ? 0 : interrupts_status(interrupts, error);
}

static int review(const ExecFlags *flags, const char *reference, char *const *argv, GError **error)
{
    g_autoptr(json_t) command = command_flags_request(&flags->command, &flags->env, argv, error);
    g_autoptr(Remote) remote =
        command ? remote_open(flags->data_dir, REMOTE_ANY, ctx_background(), error) : NULL;
    if (!remote)
        return CLI_FAILED;
    g_autofree char *copy = NULL;
    int status = start(remote, reference, &copy, error);
    if (status == 0)
        status = relay_run(remote, copy, command, &flags->mode, error);
    if (copy) {
        /* One interrupt may be left over from the command, so it takes two to skip this. */
        g_autoptr(Interrupts) interrupts = interrupts_watch(NULL);
        Ctx ctx = interrupts ? ctx_with_cancel(ctx_background(), interrupts->second) : *ctx_background();
        remote_sandbox_discard(remote, &ctx, copy);
    }
    return status;
}

static int review_main(CliCall *call, GError **error)
{
    g_auto(ExecFlags) flags = { 0 };
    if (!exec_flags_parse(call, &flags, true, error))
        return CLI_FAILED;
    char *const *argv = call->operand_count == 1 ? exec_choose_shell(&flags) : exec_find_command(call, error);
    return argv ? review(&flags, call->operands[0], argv, error) : CLI_FAILED;
}

const CliCommand cli_review = {
    .name = "review",
    .operands = "SANDBOX|SNAPSHOT [COMMAND [ARG...]]",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Open a throwaway copy of a sandbox's files",
    .details = "The copy boots from the disk, with no network and none of the sandbox's\n"
               "processes or variables. It runs a shell, or the command, and is then deleted.\n"
               "A paused or suspended sandbox stays so.\n",
    .examples = "berth pause agent && berth review agent\n"
                "berth review before-upgrade -- git -C project diff\n",
    .runs_command = true,
    .main = review_main,
};
