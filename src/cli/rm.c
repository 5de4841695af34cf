#include "cli/cli.h"
#include "cli/each.h"
#include "cli/remote_sandbox.h"

static bool remove_one(Remote *remote, const char *reference, const void *data, GError **error)
{
    g_autofree char *id = remote_sandbox_resolve(remote, ctx_background(), reference, error);
    return id && remote_sandbox_delete(remote, ctx_background(), id, error);
}

static int rm_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    gboolean force = FALSE;
    const GOptionEntry options[] = {
        { "force", 'f', 0, G_OPTION_ARG_NONE, &force, "A sandbox that does not exist is no error", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    return each_operand(data_dir, call->operands, force, remove_one, NULL, error);
}

const CliCommand cli_rm = {
    .name = "rm",
    .operands = "SANDBOX...",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Delete sandboxes, with all that is in them",
    .details = "SANDBOX is a name, an id, or the start of an id. Its rolling snapshots go with\n"
               "it, and its checkpoints stay.\n",
    .examples = "berth rm dev 3f2a\n"
                "berth rm $(berth ls -q --label team=red)\n",
    .main = rm_main,
};
