#include "cli/cli.h"
#include "cli/flags.h"
#include "cli/policy_flags.h"
#include "cli/remote_build.h"
#include "cli/remote_sandbox.h"
#include "cli/remote_snapshot.h"

#include <stdio.h>

static bool create(const char *data_dir, json_t *request, bool json, const Interrupts *interrupts,
                   GError **error)
{
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->first);
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_STANDING, &ctx, error);
    if (!remote || !remote_await_ready(remote, &ctx, error) ||
        !remote_image_resolve_in(remote, interrupts, request, error) ||
        !remote_snapshot_resolve_in(remote, &ctx, request, error))
        return false;
    g_autofree char *id = remote_sandbox_create(remote, interrupts, request, error);
    if (!id)
        return false;
    if (!json) {
        puts(id);
        return true;
    }
    Ctx patient = ctx_with_cancel(ctx_background(), interrupts->second);
    g_autoptr(json_t) sandbox = remote_sandbox_get(remote, &patient, id, error);
    if (!sandbox)
        return fail_prefix(error, "created %s, but cannot describe it", id);
    json_print(sandbox);
    return true;
}

static int create_main(CliCall *call, GError **error)
{
    g_auto(SandboxFlags) sandbox = { 0 };
    g_auto(EnvFlags) env = { 0 };
    g_autofree GOptionEntry *sandbox_options = sandbox_flags_options(&sandbox);
    g_autofree GOptionEntry *env_options = env_flags_options(&env);
    g_auto(PolicyFlags) policy = { 0 };
    g_autofree GOptionEntry *policy_options = policy_flags_options(&policy);
    g_autofree char *data_dir = NULL;
    gboolean json = FALSE;
    const GOptionEntry options[] = {
        { "json", 0, 0, G_OPTION_ARG_NONE, &json, "Print the whole sandbox as JSON", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse_tables(
            call, (const GOptionEntry *[]){ sandbox_options, env_options, policy_options, options, NULL },
            error))
        return CLI_FAILED;
    if (call->operand_count && sandbox.template_ref)
        return cli_fail(error, BERTH_ERROR_INVALID,
                        "give the template once: as an argument or with --template");
    if (call->operand_count)
        sandbox.template_ref = g_strdup(call->operands[0]);

    g_autoptr(json_t) request = sandbox_flags_request(&sandbox, error);
    /* Even an empty `env` would replace a snapshot's. */
    if (!request || !policy_flags_apply(&policy, request, error) ||
        ((env.settings || env.files) && !env_flags_apply(&env, request, error)))
        return CLI_FAILED;
    g_autoptr(Interrupts) interrupts = interrupts_watch(error);
    if (!interrupts)
        return CLI_FAILED;
    return create(data_dir, request, json, interrupts, error) ? 0 : interrupts_status(interrupts, error);
}

const CliCommand cli_create = {
    .name = "create",
    .operands = "[TEMPLATE]",
    .max_operands = 1,
    .summary = "Start a sandbox, and print its id",
    .examples = "berth create --name dev\n"
                "id=$(berth create --cpus 2 --memory 2g --idle-timeout 30m -e CI=1)\n"
                "berth create --snapshot before-upgrade\n",
    .main = create_main,
};
