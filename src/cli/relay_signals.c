#include "cli/interrupts.h"
#include "cli/relay_internal.h"

#include <signal.h>

#define CONTROL_TIMEOUT_MS (10 * MS_PER_SECOND)
#define GRACE_MS MS_PER_SECOND

static json_t *call_process(Relay *relay, const Ctx *parent, const char *method, const char *verb,
                            const json_t *body, GError **error)
{
    Ctx ctx = ctx_with_timeout(parent, CONTROL_TIMEOUT_MS);
    g_autofree char *target = g_strconcat(relay->process_target, verb, NULL);
    return remote_call(relay->control, &ctx, method, target, body, error);
}

/* A command that has just ended is no error. */
static bool post(Relay *relay, const Ctx *ctx, const char *verb, const json_t *body, GError **error)
{
    g_autoptr(GError) refused = NULL;
    g_autoptr(json_t) answer = call_process(relay, ctx, "POST", verb, body, &refused);
    if (answer || error_is(refused, BERTH_ERROR_NOT_FOUND) || error_is(refused, BERTH_ERROR_CONFLICT))
        return true;
    return fail(error, error_code(refused), "cannot signal the command: %s", refused->message);
}

bool relay_kill(Relay *relay, const Ctx *ctx, GError **error)
{
    g_autoptr(json_t) body = json_object();
    return post(relay, ctx, ":kill", body, error);
}

static void cut_short(Relay *relay, int signal_number)
{
    relay->cut_status = STATUS_FOR_SIGNAL(signal_number);
    latch_fire(relay->stop, NULL);
}

static bool pass_on(Relay *relay, int number, bool kill, GError **error)
{
    Ctx ctx = ctx_with_timeout(&relay->ctx, CONTROL_TIMEOUT_MS);
    if (!ctx_wait_latch(&ctx, relay->started, NULL)) {
        cut_short(relay, number);
        return true;
    }
    g_autoptr(json_t) body = json_pack("{sisb}", "signal", number, "group", true);
    return kill ? relay_kill(relay, &relay->ctx, error) : post(relay, &relay->ctx, ":signal", body, error);
}

/* The news of its death comes after its output, which nobody may be reading. Here, it would be gone. */
static void notice_death(Relay *relay)
{
    g_autoptr(json_t) process = call_process(relay, &relay->ctx, "GET", "", NULL, NULL);
    int number = (int)json_integer_value(json_object_get(process, "signal"));
    if (number > 0 && number < NSIG && ctx_sleep(&relay->ctx, GRACE_MS, NULL))
        cut_short(relay, number);
}

void relay_pass_signals(void *data)
{
    Relay *relay = data;
    bool signalled = false;
    unsigned interrupts = 0;
    while (ctx_check(&relay->ctx, NULL)) {
        Ctx ctx = signalled ? ctx_with_timeout(&relay->ctx, GRACE_MS) : relay->ctx;
        if (!ctx_wait_fd(&ctx, relay->signal_fd, POLLIN, NULL)) {
            if (signalled && ctx_check(&relay->ctx, NULL))
                notice_death(relay);
            continue;
        }
        int number = signals_take(relay->signal_fd);
        g_autoptr(GError) error = NULL;
        if (!pass_on(relay, number, number == SIGINT && ++interrupts > 1, &error))
            latch_fire(relay->stop, error);
        signalled = true;
    }
}
