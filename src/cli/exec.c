/* `berth exec`, and `berth shell`, which is the same with its command and its mode chosen. */
#include "cli/exec.h"

#include "cli/remote_sandbox.h"

#include <string.h>

#define LOGIN_SHELL "command -v bash >/dev/null && exec bash -l; exec sh -l"

void exec_flags_clear(ExecFlags *flags)
{
    env_flags_clear(&flags->env);
    command_flags_clear(&flags->command);
    g_free(flags->data_dir);
}

bool exec_flags_parse(CliCall *call, ExecFlags *flags, bool takes_mode, GError **error)
{
    g_autofree GOptionEntry *mode_options = relay_mode_options(&flags->mode);
    g_autofree GOptionEntry *env_options = env_flags_options(&flags->env);
    g_autofree GOptionEntry *command_options = command_flags_options(&flags->command);
    const GOptionEntry options[] = { REMOTE_OPTION_DATA_DIR(&flags->data_dir), G_OPTION_ENTRY_NULL };
    const GOptionEntry *tables[] = { mode_options, env_options, command_options, options, NULL };
    return cli_parse_tables(call, takes_mode ? tables : tables + 1, error);
}

char *const *exec_find_command(const CliCall *call, GError **error)
{
    char **argv = call->operands + 1;
    if (strcmp(argv[0], "--") == 0)
        argv++;
    else if (argv[0][0] == '-')
        return fail_null(error, BERTH_ERROR_INVALID, "options such as %s go before the sandbox", argv[0]);
    if (!argv[0])
        return fail_null(error, BERTH_ERROR_INVALID, "`berth %s` needs a command after --",
                         call->command->name);
    return argv;
}

char *const *exec_choose_shell(ExecFlags *flags)
{
    static char *const argv[] = { "sh", "-c", LOGIN_SHELL, NULL };
    flags->mode.interactive = TRUE;
    flags->mode.tty |= isatty(STDIN_FILENO);
    return argv;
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
    char *const *argv = exec_flags_parse(call, &flags, true, error) ? exec_find_command(call, error) : NULL;
    return argv ? execute(&flags, call->operands[0], argv, error) : CLI_FAILED;
}

static int shell_main(CliCall *call, GError **error)
{
    g_auto(ExecFlags) flags = { 0 };
    if (!exec_flags_parse(call, &flags, false, error))
        return CLI_FAILED;
    return execute(&flags, call->operands[0], exec_choose_shell(&flags), error);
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
