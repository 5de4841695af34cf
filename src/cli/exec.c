/* `berth exec`, and `berth shell`, which is the same with its command and its mode chosen. */
#include "cli/cli.h"
#include "cli/flags.h"
#include "cli/relay.h"
#include "cli/remote_sandbox.h"

#include <string.h>

#define LOGIN_SHELL "command -v bash >/dev/null && exec bash -l; exec sh -l"

typedef struct {
    EnvFlags env;
    CommandFlags command;
    RelayMode mode;
    char *data_dir;
} ExecFlags;

static void exec_flags_clear(ExecFlags *flags)
{
    env_flags_clear(&flags->env);
    command_flags_clear(&flags->command);
    g_free(flags->data_dir);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ExecFlags, exec_flags_clear)

static bool parse(CliCall *call, ExecFlags *flags, const GOptionEntry *mode_options, GError **error)
{
    g_autofree GOptionEntry *env_options = env_flags_options(&flags->env);
    g_autofree GOptionEntry *command_options = command_flags_options(&flags->command);
    const GOptionEntry options[] = { REMOTE_OPTION_DATA_DIR(&flags->data_dir), G_OPTION_ENTRY_NULL };
    const GOptionEntry *tables[] = { mode_options, env_options, command_options, options, NULL };
    return cli_parse_tables(call, mode_options ? tables : tables + 1, error);
}

static int execute(const ExecFlags *flags, const char *reference, char *const *argv, GError **error)
{
    const Ctx *ctx = ctx_background();
    g_autoptr(json_t) command = command_flags_request(&flags->command, &flags->env, argv, error);
    g_autoptr(Remote) remote = command ? remote_open(flags->data_dir, REMOTE_ANY, ctx, error) : NULL;
    g_autofree char *id = remote ? remote_sandbox_resolve(remote, ctx, reference, error) : NULL;
    return id ? relay_run(remote, id, command, &flags->mode, error) : CLI_FAILED;
}

static int exec_main(CliCall *call, GError **error)
{
    g_auto(ExecFlags) flags = { 0 };
    g_autofree GOptionEntry *mode_options = relay_mode_options(&flags.mode);
    if (!parse(call, &flags, mode_options, error))
        return CLI_FAILED;
    char **argv = call->operands + 1;
    if (strcmp(argv[0], "--") == 0)
        argv++;
    else if (argv[0][0] == '-')
        return cli_fail(error, BERTH_ERROR_INVALID, "options such as %s go before the sandbox", argv[0]);
    if (!argv[0])
        return cli_fail(error, BERTH_ERROR_INVALID, "`berth exec` needs a command after --");
    return execute(&flags, call->operands[0], argv, error);
}

static int shell_main(CliCall *call, GError **error)
{
    g_auto(ExecFlags) flags = { .mode = { .interactive = TRUE, .tty = isatty(STDIN_FILENO) } };
    if (!parse(call, &flags, NULL, error))
        return CLI_FAILED;
    return execute(&flags, call->operands[0], (char *[]){ "sh", "-c", LOGIN_SHELL, NULL }, error);
}

const CliCommand cli_exec = {
    .name = "exec",
    .operands = "SANDBOX COMMAND [ARG...]",
    .min_operands = 2,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Run a command in a sandbox",
    .details = "SANDBOX is a name, an id, or the start of an id. Streams, signals and the exit\n"
               "status pass through as they do for `berth run`.\n",
    .examples = "berth exec dev ls -l /etc\n"
                "berth exec -it -u root dev top\n"
                "berth exec -w /tmp dev python3 - < job.py\n",
    .runs_command = true,
    .main = exec_main,
};

const CliCommand cli_shell = {
    .name = "shell",
    .operands = "SANDBOX",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Open a login shell in a sandbox",
    .examples = "berth shell dev\n"
                "berth shell -u root dev\n",
    .runs_command = true,
    .main = shell_main,
};
