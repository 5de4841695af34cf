/* `berth checkpoint`, and `berth rollback`, which returns to one. */
#include "cli/cli.h"
#include "cli/remote_sandbox.h"
#include "cli/remote_snapshot.h"
#include "cli/values.h"

#include <stdio.h>

static int checkpoint_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    g_autofree char *label = NULL;
    g_autofree char *expires_in = NULL;
    gboolean disk_only = FALSE;
    const GOptionEntry options[] = {
        { "label", 'l', 0, CLI_ARG_TEXT, &label, "A name for the snapshot", "LABEL" },
        { "disk-only", 0, 0, G_OPTION_ARG_NONE, &disk_only, "Save its files, but not its memory", NULL },
        { "expires-in", 0, 0, CLI_ARG_TEXT, &expires_in, "Delete the snapshot after 12h, 30d ...", "TIME" },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    g_autoptr(json_t) request = json_pack("{sb}", "memory", !disk_only);
    if (!value_set_text(request, "label", "--label", label, error) ||
        !value_set_duration(request, "expires_in", "--expires-in", expires_in, error))
        return CLI_FAILED;

    const Ctx *ctx = ctx_background();
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_ANY, ctx, error);
    g_autofree char *id = remote ? remote_sandbox_resolve(remote, ctx, call->operands[0], error) : NULL;
    g_autofree char *snapshot = id ? remote_snapshot_take(remote, ctx, id, request, error) : NULL;
    if (!snapshot)
        return CLI_FAILED;
    puts(snapshot);
    return 0;
}

static int rollback_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    gboolean boot = FALSE;
    const GOptionEntry options[] = {
        { "boot", 0, 0, G_OPTION_ARG_NONE, &boot, "Boot from the snapshot's disk, without its memory", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;

    const Ctx *ctx = ctx_background();
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_ANY, ctx, error);
    g_autofree char *id = remote ? remote_sandbox_resolve(remote, ctx, call->operands[0], error) : NULL;
    g_autofree char *snapshot =
        id ? remote_snapshot_resolve(remote, ctx, id, call->operands[1], error) : NULL;
    if (!snapshot)
        return CLI_FAILED;
    g_autoptr(json_t) request = json_pack("{sssb}", "snapshot_id", snapshot, "memory", !boot);
    g_autoptr(json_t) result = remote_sandbox_act(remote, ctx, id, "rollback", request, error);
    if (!result)
        return CLI_FAILED;
    if (g_str_equal(json_text(result, "state"), "suspended"))
        cli_say("%s is suspended at that snapshot; `berth wake` lets it run", call->operands[0]);
    puts(snapshot);
    return 0;
}

const CliCommand cli_checkpoint = {
    .name = "checkpoint",
    .operands = "SANDBOX",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Save a sandbox's memory and disk, and print the snapshot's id",
    .details = "The sandbox carries on. The snapshot outlives it, until `berth snapshot rm`.\n",
    .examples = "berth checkpoint --label before-upgrade dev\n"
                "berth checkpoint --disk-only --expires-in 7d dev\n",
    .main = checkpoint_main,
};

const CliCommand cli_rollback = {
    .name = "rollback",
    .operands = "SANDBOX SNAPSHOT",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "Take a sandbox back to a snapshot",
    .details = "SNAPSHOT is a label, an id, or the start of an id. What the sandbox has done\n"
               "since its latest snapshot is lost.\n",
    .examples = "berth rollback dev before-upgrade\n"
                "berth rollback --boot dev snap_9c41\n",
    .main = rollback_main,
};
