#include "base/io.h"
#include "base/text.h"
#include "base/uuid.h"
#include "cli/cli.h"
#include "cli/interrupts.h"
#include "cli/relay_internal.h"
#include "cli/terminal.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define COLLECTED_MAX_BYTES (16 * MIB)
/* Every guest's terminfo has it, which cannot be said of the user's own TERM. */
#define DEFAULT_TERM "xterm-256color"

/* What came of a command. */
typedef struct {
    GString *collected[2]; /* standard output and error, for --json; otherwise NULL */
    bool truncated;
    bool reader_left; /* our own output was closed */
    json_t *exit;     /* the event */
} Outcome;

static void outcome_clear(Outcome *outcome)
{
    for (size_t i = 0; i < G_N_ELEMENTS(outcome->collected); i++)
        if (outcome->collected[i])
            g_string_free(outcome->collected[i], TRUE);
    json_decref(outcome->exit);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Outcome, outcome_clear)

static void relay_clear(Relay *relay)
{
    g_clear_pointer(&relay->attachment, attachment_free);
    g_clear_pointer(&relay->control, remote_free);
    fd_close(&relay->signal_fd);
    fd_close(&relay->resize_fd);
    latch_unref(relay->started);
    latch_unref(relay->stop);
    g_free(relay->process_target);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Relay, relay_clear)

GOptionEntry *relay_mode_options(RelayMode *mode)
{
    const GOptionEntry options[] = {
        { "interactive", 'i', 0, G_OPTION_ARG_NONE, &mode->interactive,
          "Pass on what you type; a pipe always is", NULL },
        { "tty", 't', 0, G_OPTION_ARG_NONE, &mode->tty, "Give the command a terminal", NULL },
        { "json", 0, 0, G_OPTION_ARG_NONE, &mode->json, "Print the output and the status as JSON", NULL },
        G_OPTION_ENTRY_NULL,
    };
    return g_memdup2(options, sizeof options);
}

static bool stdin_is_null(void)
{
    struct stat ours, null;
    return fstat(STDIN_FILENO, &ours) == 0 && stat("/dev/null", &null) == 0 && S_ISCHR(ours.st_mode) &&
           ours.st_rdev == null.st_rdev;
}

static bool ask_for_terminal(Relay *relay, json_t *command, GError **error)
{
    relay->resize_fd = signals_open_resize(error);
    WindowSize size = window_size();
    json_object_set_new(command, "pty", json_pack("{sisi}", "cols", size.cols, "rows", size.rows));
    json_t *env = json_object_get(command, "env");
    if (!json_object_get(env, "TERM"))
        json_object_set_new(env, "TERM", json_string(DEFAULT_TERM));
    return relay->resize_fd >= 0;
}

static bool prepare(Relay *relay, const Remote *remote, json_t *command, const RelayMode *mode,
                    GError **error)
{
    /* Only a terminal needs to be told that empty input has ended. */
    relay->passes_stdin = isatty(STDIN_FILENO) ? mode->interactive : mode->tty || !stdin_is_null();
    json_object_set_new(command, "stdin", json_boolean(relay->passes_stdin));
    if (mode->tty && !ask_for_terminal(relay, command, error))
        return false;
    relay->signal_fd = signals_open(error);
    relay->control = relay->signal_fd < 0 ? NULL : remote_duplicate(remote, error);
    return relay->control;
}

static bool take_start(Relay *relay, const json_t *event, ThreadGroup *threads, GError **error)
{
    Uuid id;
    if (relay->process_target || !id_parse(ID_PROCESS, json_text(event, "process_id"), &id, NULL))
        return fail(error, BERTH_ERROR_PROTOCOL, "the server sent a wrong process_started event");
    relay->process_target =
        g_strdup_printf("/v1/sandboxes/%s/processes/%s", relay->sandbox_id, id_format(ID_PROCESS, &id).text);
    latch_fire(relay->started, NULL);
    bool sends = relay->passes_stdin || relay->resize_fd >= 0;
    return !sends || thread_start(threads, "input", relay_send_input, relay, error);
}

static bool take_output(const Relay *relay, const json_t *event, int fd, Outcome *outcome, GError **error)
{
    size_t size;
    g_autofree uint8_t *data = g_base64_decode(json_text(event, "data_base64"), &size);
    GString *collected = outcome->collected[fd - STDOUT_FILENO];
    if (collected) {
        size_t kept = MIN(size, COLLECTED_MAX_BYTES - collected->len);
        g_string_append_len(collected, (const char *)data, (gssize)kept);
        outcome->truncated |= kept < size;
        return true;
    }
    if (stdio_write(&relay->ctx, fd, data, size, error))
        return true;
    outcome->reader_left = error_is(*error, BERTH_ERROR_CLOSED);
    return fail_prefix(error, "cannot pass the command's output on");
}

static bool take_event(Relay *relay, json_t *event, ThreadGroup *threads, Outcome *outcome, GError **error)
{
    const char *type = json_text(event, "type");
    if (strcmp(type, "process_started") == 0)
        return take_start(relay, event, threads, error);
    if (strcmp(type, "stdout") == 0)
        return take_output(relay, event, STDOUT_FILENO, outcome, error);
    if (strcmp(type, "stderr") == 0)
        return take_output(relay, event, STDERR_FILENO, outcome, error);
    if (strcmp(type, "resync_required") == 0)
        return fail(error, BERTH_ERROR_PROTOCOL, "the server lost some of the command's output");
    if (strcmp(type, "process_exited") == 0)
        outcome->exit = json_incref(event);
    return true;
}

static bool follow(Relay *relay, Remote *remote, const json_t *command, ThreadGroup *threads,
                   Outcome *outcome, GError **error)
{
    if (!thread_start(threads, "signals", relay_pass_signals, relay, error))
        return false;
    relay->attachment = attachment_open(remote, &relay->ctx, relay->sandbox_id, command, error);
    if (!relay->attachment)
        return false;
    g_auto(RawMode) raw = { 0 };
    if (relay->resize_fd >= 0 && relay->passes_stdin && isatty(STDIN_FILENO) && !raw_mode_enter(&raw, error))
        return false;
    while (!outcome->exit) {
        g_autoptr(json_t) event = attachment_next(relay->attachment, &relay->ctx, error);
        if (!event || !take_event(relay, event, threads, outcome, error))
            return false;
    }
    return true;
}

static int report_exit(const Outcome *outcome, const json_t *command, GError **error)
{
    const json_t *code = json_object_get(outcome->exit, "exit_code");
    json_int_t status = json_integer_value(code);
    if (!json_is_integer(code) || status < 0 || status > UINT8_MAX)
        return cli_fail(error, BERTH_ERROR_PROTOCOL, "the server sent no valid exit code");

    bool out_of_memory = json_is_true(json_object_get(outcome->exit, "out_of_memory"));
    if (strcmp(json_text(outcome->exit, "status"), "timed_out") == 0)
        cli_say("the command timed out after %s and was killed", json_text(command, "timeout"));
    else if (out_of_memory)
        cli_say("the command ran out of memory and was killed; --memory gives a new sandbox more");

    const GString *out = outcome->collected[0], *err = outcome->collected[1];
    if (out) {
        bool truncated =
            outcome->truncated || json_is_true(json_object_get(outcome->exit, "output_truncated"));
        g_autoptr(json_t) result =
            json_pack("{sIsssbsososb}", "exit_code", status, "status", json_text(outcome->exit, "status"),
                      "out_of_memory", out_of_memory, "stdout", json_lossy_stringn(out->str, out->len),
                      "stderr", json_lossy_stringn(err->str, err->len), "output_truncated", truncated);
        json_print(result);
    }
    return (int)status;
}

/* The status for a command that did not run to its end. */
static int report_failure(Relay *relay, const Outcome *outcome, const GError *failure, GError **error)
{
    if (relay->cut_status)
        return relay->cut_status;
    if (relay->process_target) {
        relay_kill(relay, ctx_background(), NULL);
    } else if (g_strcmp0(error_field(failure), "command") == 0) {
        cli_say("%s", failure->message);
        return error_is(failure, BERTH_ERROR_NOT_FOUND) ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    }
    if (outcome->reader_left)
        return STATUS_FOR_SIGNAL(SIGPIPE);
    const GError *cause = latch_cause(relay->stop);
    fail_with(error, cause ? cause : failure);
    return CLI_FAILED;
}

int relay_run(Remote *remote, const char *sandbox_id, json_t *command, const RelayMode *mode, GError **error)
{
    g_auto(Relay) relay = {
        .sandbox_id = sandbox_id,
        .signal_fd = -1,
        .resize_fd = -1,
        .started = latch_new(),
        .stop = latch_new(),
    };
    relay.ctx = ctx_with_cancel(ctx_background(), relay.stop);
    if (!prepare(&relay, remote, command, mode, error))
        return CLI_FAILED;

    g_auto(Outcome) outcome = { 0 };
    for (size_t i = 0; mode->json && i < G_N_ELEMENTS(outcome.collected); i++)
        outcome.collected[i] = g_string_new(NULL);
    g_autoptr(GError) failure = NULL;
    ThreadGroup *threads = thread_group_new();
    bool exited = follow(&relay, remote, command, threads, &outcome, &failure);
    latch_fire(relay.stop, NULL);
    thread_group_join(threads);
    return exited ? report_exit(&outcome, command, error) : report_failure(&relay, &outcome, failure, error);
}
