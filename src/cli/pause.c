/* `berth pause`, `berth suspend` and `berth wake`. Each command's name is the API's verb. */
#include "cli/cli.h"
#include "cli/each.h"
#include "cli/remote_sandbox.h"

typedef struct {
    const char *verb;
    gboolean boot;
} Action;

static bool act_on_one(Remote *remote, const char *reference, const void *data, GError **error)
{
    const Action *action = data;
    const Ctx *ctx = ctx_background();
    g_autoptr(json_t) request = action->boot ? json_pack("{sb}", "memory", false) : NULL;
    g_autofree char *id = remote_sandbox_resolve(remote, ctx, reference, error);
    g_autoptr(json_t) result = id ? remote_sandbox_act(remote, ctx, id, action->verb, request, error) : NULL;
    return result;
}

static int act_main(CliCall *call, GError **error)
{
    Action action = { .verb = call->command->name };
    g_autofree char *data_dir = NULL;
    const GOptionEntry options[] = {
        { "boot", 0, 0, G_OPTION_ARG_NONE, &action.boot, "Boot from its disk, and give up its memory", NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, call->command == &cli_wake ? options : options + 1, error))
        return CLI_FAILED;
    return each_operand(data_dir, call->operands, false, act_on_one, &action, error);
}

const CliCommand cli_pause = {
    .name = "pause",
    .operands = "SANDBOX...",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Freeze sandboxes, and keep them in memory",
    .details = "They take no commands until `berth wake`. `berth review` shows their files.\n",
    .examples = "berth pause dev\n",
    .main = act_main,
};

const CliCommand cli_suspend = {
    .name = "suspend",
    .operands = "SANDBOX...",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Save sandboxes, and free their memory",
    .details = "They take no commands until `berth wake`, which carries their processes on.\n",
    .examples = "berth suspend dev\n"
                "berth suspend $(berth ls -q)\n",
    .main = act_main,
};

const CliCommand cli_wake = {
    .name = "wake",
    .operands = "SANDBOX...",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Let paused or suspended sandboxes run again",
    .details = "A failed sandbox starts from its last snapshot.\n",
    .examples = "berth wake dev\n"
                "berth wake --boot dev\n",
    .main = act_main,
};
