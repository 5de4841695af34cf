#include "cli/cli.h"
#include "cli/flags.h"
#include "cli/policy_flags.h"
#include "cli/refusals.h"
#include "cli/relay.h"
#include "cli/remote_build.h"
#include "cli/remote_sandbox.h"
#include "cli/remote_snapshot.h"

#include <inttypes.h>

typedef struct {
    char *data_dir;
    json_t *sandbox, *command; /* the requests */
    RelayMode mode;
    gboolean timed;

    Remote *remote;
    char *id;
    int64_t began_us, connected_us, created_us, ended_us;
} Run;

static void run_clear(Run *run)
{
    g_free(run->data_dir);
    json_decref(run->sandbox);
    json_decref(run->command);
    g_clear_pointer(&run->remote, remote_free);
    g_free(run->id);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Run, run_clear)

static bool parse(CliCall *call, Run *run, GError **error)
{
    g_auto(EnvFlags) env = { 0 };
    g_auto(CommandFlags) command = { 0 };
    g_auto(SandboxFlags) sandbox = { 0 };
    g_autofree GOptionEntry *mode_options = relay_mode_options(&run->mode);
    g_autofree GOptionEntry *env_options = env_flags_options(&env);
    g_autofree GOptionEntry *command_options = command_flags_options(&command);
    g_autofree GOptionEntry *sandbox_options = sandbox_flags_options(&sandbox);
    g_auto(PolicyFlags) policy = { 0 };
    g_autofree GOptionEntry *policy_options = policy_flags_options(&policy);
    gboolean docker_habit = FALSE;
    const GOptionEntry options[] = {
        { "time", 0, 0, G_OPTION_ARG_NONE, &run->timed, "Say how long the start and the command took", NULL },
        { "rm", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &docker_habit, NULL, NULL },
        REMOTE_OPTION_DATA_DIR(&run->data_dir),
        G_OPTION_ENTRY_NULL,
    };
    const GOptionEntry *tables[] = {
        mode_options, env_options, command_options, policy_options, sandbox_options, options, NULL
    };
    if (!cli_parse_tables(call, tables, error))
        return false;

    run->command = command_flags_request(&command, &env, call->operands, error);
    run->sandbox = run->command ? sandbox_flags_request(&sandbox, error) : NULL;
    if (!run->sandbox || !policy_flags_apply(&policy, run->sandbox, error))
        return false;
    temporary_make_disposable(run->sandbox);
    return true;
}

/* Returns 0 once the sandbox runs; otherwise the status to end with. */
static int start(Run *run, GError **error)
{
    g_autoptr(Interrupts) interrupts = interrupts_watch(error);
    if (!interrupts)
        return CLI_FAILED;
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->first);
    run->began_us = clock_monotonic_us();
    run->remote = remote_open(run->data_dir, REMOTE_OR_START, &ctx, error);
    if (!run->remote || !remote_await_ready(run->remote, &ctx, error) ||
        !remote_image_resolve_in(run->remote, interrupts, run->sandbox, error) ||
        !remote_snapshot_resolve_in(run->remote, &ctx, run->sandbox, error))
        return interrupts_status(interrupts, error);
    run->connected_us = clock_monotonic_us();
    run->id = remote_sandbox_create(run->remote, interrupts, run->sandbox, error);
    run->created_us = clock_monotonic_us();
    return run->id && ctx_check(&ctx, error) ? 0 : interrupts_status(interrupts, error);
}

static void print_times(const Run *run, const Ctx *ctx)
{
    g_autoptr(json_t) sandbox = remote_sandbox_get(run->remote, ctx, run->id, NULL);
    g_autoptr(GString) line = g_string_new(NULL);
    if (run->remote->hold)
        g_string_printf(line, "server ready in %" PRId64 " ms, ",
                        (run->connected_us - run->began_us) / US_PER_MS);
    g_string_append_printf(line, "sandbox started in %" PRId64 " ms, command ran in %" PRId64 " ms",
                           (run->created_us - run->connected_us) / US_PER_MS,
                           (run->ended_us - run->created_us) / US_PER_MS);
    if (sandbox)
        g_string_append_printf(line, " (%s, %s)", json_text(sandbox, "runtime"),
                               json_is_true(json_object_get(sandbox, "accelerated")) ? "KVM" : "emulated");
    cli_say("%s", line->str);
}

/* One interrupt may be left over from the command, so it takes two to skip this. */
static void finish(const Run *run)
{
    g_autoptr(Interrupts) interrupts = interrupts_watch(NULL);
    Ctx ctx = interrupts ? ctx_with_cancel(ctx_background(), interrupts->second) : *ctx_background();
    if (run->timed && run->ended_us)
        print_times(run, &ctx);
    if (run->ended_us)
        refusals_say(run->remote, &ctx, run->id);
    remote_sandbox_discard(run->remote, &ctx, run->id);
}

static int run_main(CliCall *call, GError **error)
{
    g_auto(Run) run = { 0 };
    if (!parse(call, &run, error))
        return CLI_FAILED;
    int status = start(&run, error);
    if (status == 0) {
        status = relay_run(run.remote, run.id, run.command, &run.mode, error);
        run.ended_us = status == CLI_FAILED ? 0 : clock_monotonic_us();
    }
    if (run.id)
        finish(&run);
    return status;
}

const CliCommand cli_run = {
    .name = "run",
    .operands = "COMMAND [ARG...]",
    .min_operands = 1,
    .max_operands = CLI_OPERANDS_ANY,
    .summary = "Run a command in a new sandbox, and then delete the sandbox",
    .details = "With no server running, it starts one for as long as it needs it. The exit\n"
               "status is the command's, or 125 if Berth fails, 126 if the command cannot be\n"
               "run and 127 if it does not exist. A second Ctrl-C kills the command.\n",
    .examples = "berth run python3 -c 'print(6 * 7)'\n"
                "berth run -it bash\n"
                "berth run --allow @packages -- pip install requests\n"
                "berth run --memory 1g --timeout 5m -e SEED=7 python3 - < job.py\n"
                "tar c src | berth run sh -c 'tar x && cc src/*.c && ./a.out'\n",
    .runs_command = true,
    .main = run_main,
};
