#include "cli/interrupts.h"
#include "cli/job_internal.h"

#include <signal.h>

#define CONTROL_TIMEOUT_MS (10 * MS_PER_SECOND)
#define GRACE_MS MS_PER_SECOND

static json_t *call_process(Job *job, const Ctx *parent, const char *method, const char *verb,
                            const json_t *body, GError **error)
{
    Ctx ctx = ctx_with_timeout(parent, CONTROL_TIMEOUT_MS);
    g_autofree char *target = g_strconcat(job->process_target, verb, NULL);
    return remote_call(job->control, &ctx, method, target, body, error);
}

/* A command that has just ended is no error. */
static bool post(Job *job, const Ctx *ctx, const char *verb, const json_t *body, GError **error)
{
    g_autoptr(GError) refused = NULL;
    g_autoptr(json_t) answer = call_process(job, ctx, "POST", verb, body, &refused);
    if (answer || error_is(refused, BERTH_ERROR_NOT_FOUND) || error_is(refused, BERTH_ERROR_CONFLICT))
        return true;
    return fail(error, error_code(refused), "cannot signal the command: %s", refused->message);
}

bool job_kill(Job *job, const Ctx *ctx, GError **error)
{
    g_autoptr(json_t) body = json_object();
    return post(job, ctx, ":kill", body, error);
}

static void cut_short(Job *job, int signal_number)
{
    job->cut_status = STATUS_FOR_SIGNAL(signal_number);
    latch_fire(job->stop, NULL);
}

static bool pass_on(Job *job, int number, bool kill, GError **error)
{
    Ctx ctx = ctx_with_timeout(&job->ctx, CONTROL_TIMEOUT_MS);
    if (!ctx_wait_latch(&ctx, job->started, NULL)) {
        cut_short(job, number);
        return true;
    }
    g_autoptr(json_t) body = json_pack("{sisb}", "signal", number, "group", true);
    return kill ? job_kill(job, &job->ctx, error) : post(job, &job->ctx, ":signal", body, error);
}

/* The news of its death comes after its output, which nobody may be reading. Here, it would be gone. */
static void notice_death(Job *job)
{
    g_autoptr(json_t) process = call_process(job, &job->ctx, "GET", "", NULL, NULL);
    int number = (int)json_integer_value(json_object_get(process, "signal"));
    if (number > 0 && number < NSIG && ctx_sleep(&job->ctx, GRACE_MS, NULL))
        cut_short(job, number);
}

void job_pass_signals(void *data)
{
    Job *job = data;
    bool signalled = false;
    unsigned interrupts = 0;
    while (ctx_check(&job->ctx, NULL)) {
        Ctx ctx = signalled ? ctx_with_timeout(&job->ctx, GRACE_MS) : job->ctx;
        if (!ctx_wait_fd(&ctx, job->signal_fd, POLLIN, NULL)) {
            if (signalled && ctx_check(&job->ctx, NULL))
                notice_death(job);
            continue;
        }
        int number = signals_take(job->signal_fd);
        g_autoptr(GError) error = NULL;
        if (!pass_on(job, number, number == SIGINT && ++interrupts > 1, &error))
            latch_fire(job->stop, error);
        signalled = true;
    }
}
