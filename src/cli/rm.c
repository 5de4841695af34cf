#include "base/text.h"
#include "cli/cli.h"
#include "cli/remote_sandbox.h"

#include <stdio.h>

static bool remove_one(Remote *remote, const char *reference, GError **error)
{
    g_autofree char *id = remote_sandbox_resolve(remote, ctx_background(), reference, error);
    if (!id || !remote_sandbox_delete(remote, ctx_background(), id, error))
        return false;
    g_autofree char *printable = text_printable(reference);
    puts(printable);
    return true;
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
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_ANY, ctx_background(), error);
    if (!remote)
        return CLI_FAILED;

    int status = 0;
    for (char **reference = call->operands; *reference; reference++) {
        g_autoptr(GError) refused = NULL;
        if (remove_one(remote, *reference, &refused) || (force && error_is(refused, BERTH_ERROR_NOT_FOUND)))
            continue;
        cli_say("%s", refused->message);
        status = 1;
    }
    return status;
}

const CliCommand cli_rm = {
    .name = "rm",
    .operands = "SANDBOX...",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Delete sandboxes, with all that is in them",
    .details = "SANDBOX is a name, an id, or the start of an id.\n",
    .examples = "berth rm dev 3f2a\n"
                "berth rm $(berth ls -q --label team=red)\n",
    .main = rm_main,
};
