#include "cli/remote_sandbox.h"

#include "base/uuid.h"
#include "cli/cli.h"
#include "cli/meter.h"
#include "cli/policy_flags.h"
#include "cli/remote_lookup.h"

#include <string.h>

#define OPERATION_POLL_MS 250
#define EXPLAIN_AFTER_MS 500

static const LookupKind sandbox_kind = { "sandbox", "sandboxes", ID_SANDBOX, "name", "berth ls" };

json_t *remote_sandbox_list(Remote *remote, const Ctx *ctx, char *const *labels, GError **error)
{
    g_autoptr(GString) target = g_string_new("/v1/sandboxes");
    for (char *const *label = labels; label && *label; label++) {
        const char *equals = strchrnul(*label, '=');
        g_autofree char *name = g_strdup_printf("metadata.%.*s", (int)(equals - *label), *label);
        url_append_param(target, name, *equals ? equals + 1 : "");
    }
    return lookup_list(remote, ctx, target->str, error);
}

json_t *remote_sandbox_get(Remote *remote, const Ctx *ctx, const char *id, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/sandboxes/", id, NULL);
    return remote_call(remote, ctx, "GET", target, NULL, error);
}

char *remote_sandbox_resolve(Remote *remote, const Ctx *ctx, const char *reference, GError **error)
{
    char *id = lookup_whole_id(ID_SANDBOX, reference);
    if (id)
        return id;
    g_autoptr(json_t) all = remote_sandbox_list(remote, ctx, NULL, error);
    return all ? lookup_one(&sandbox_kind, all, reference, error) : NULL;
}

static bool has_ended(const json_t *operation)
{
    return g_strv_contains((const char *[]){ "succeeded", "failed", "canceled", NULL },
                           json_text(operation, "state"));
}

/* `accepted` is the answer to a lifecycle call. Returns the operation's result. */
static json_t *await_operation(Remote *remote, const Ctx *ctx, const json_t *accepted, Meter *meter,
                               GError **error)
{
    g_autofree char *id = lookup_take_id(accepted, "operation_id", ID_OPERATION, error);
    if (!id)
        return NULL;
    policy_say_warnings(accepted);
    g_autofree char *target = g_strconcat("/v1/operations/", id, NULL);
    g_autoptr(json_t) operation = json_incref(json_object_get(accepted, "operation"));
    while (!has_ended(operation)) {
        if (*json_text(operation, "progress_message"))
            meter_show(meter, json_text(operation, "progress_message"));
        json_decref(operation);
        operation = ctx_sleep(ctx, OPERATION_POLL_MS, error)
                        ? remote_call(remote, ctx, "GET", target, NULL, error)
                        : NULL;
        if (!operation)
            return NULL;
    }
    if (strcmp(json_text(operation, "state"), "succeeded") == 0)
        return json_incref(json_object_get(operation, "result")) ?: json_null();
    const char *reason = json_text(operation, "terminal_error");
    bool conflicts = g_str_equal(json_text(operation, "terminal_error_code"), "conflict");
    return fail_null(error, conflicts ? BERTH_ERROR_CONFLICT : BERTH_ERROR_INTERNAL, "%s",
                     *reason ? reason : "the operation was cancelled");
}

static json_t *operate(Remote *remote, const Ctx *ctx, const char *method, const char *target,
                       const json_t *request, GError **error)
{
    g_auto(Meter) meter = meter_start();
    g_autoptr(json_t) accepted = remote_call(remote, ctx, method, target, request, error);
    return accepted ? await_operation(remote, ctx, accepted, &meter, error) : NULL;
}

json_t *remote_sandbox_act(Remote *remote, const Ctx *ctx, const char *id, const char *verb,
                           const json_t *request, GError **error)
{
    g_autofree char *target = g_strdup_printf("/v1/sandboxes/%s:%s", id, verb);
    return operate(remote, ctx, "POST", target, request, error);
}

static bool check_name_is_free(Remote *remote, const Ctx *ctx, const char *name, GError **error)
{
    g_autoptr(json_t) all = remote_sandbox_list(remote, ctx, NULL, error);
    if (!all)
        return false;
    g_autoptr(json_t) named = lookup_named(&sandbox_kind, all, name);
    return json_array_size(named) == 0 ||
           fail(error, BERTH_ERROR_CONFLICT, "the name '%s' is in use by %s; remove that, or choose another",
                name, json_text(json_array_get(named, 0), "id"));
}

typedef struct {
    Latch *interrupted, *answered;
} Submission;

static void explain_delay(void *data)
{
    const Submission *submission = data;
    Ctx ctx = ctx_with_cancel(ctx_background(), submission->answered);
    if (ctx_wait_latch(&ctx, submission->interrupted, NULL) && ctx_sleep(&ctx, EXPLAIN_AFTER_MS, NULL))
        cli_say("waiting to delete the sandbox that is being started; another Ctrl-C leaves it");
}

/* The server carries on if we leave, and only its answer says what there is to delete. So this outlasts the
 * first interrupt. */
static json_t *submit(Remote *remote, const Interrupts *interrupts, const json_t *request, GError **error)
{
    g_autoptr(Latch) answered = latch_new();
    Submission submission = { interrupts->first, answered };
    g_autoptr(ThreadGroup) threads = thread_group_new();
    if (!thread_start(threads, "explain", explain_delay, &submission, error))
        return NULL;
    Ctx patient = ctx_with_cancel(ctx_background(), interrupts->second);
    json_t *accepted = remote_call(remote, &patient, "POST", "/v1/sandboxes", request, error);
    latch_fire(answered, NULL);
    return accepted;
}

char *remote_sandbox_create(Remote *remote, const Interrupts *interrupts, const json_t *request,
                            GError **error)
{
    Ctx ctx = ctx_with_cancel(ctx_background(), interrupts->first);
    Ctx patient = ctx_with_cancel(ctx_background(), interrupts->second);
    g_auto(Meter) meter = meter_start();
    const char *name = json_text(request, "name");
    if (!ctx_check(&ctx, error) || (*name && !check_name_is_free(remote, &ctx, name, error)))
        return NULL;

    g_autoptr(json_t) accepted = submit(remote, interrupts, request, error);
    g_autofree char *id = accepted ? lookup_take_id(accepted, "sandbox_id", ID_SANDBOX, error) : NULL;
    if (!id)
        return NULL;
    g_autoptr(json_t) result = await_operation(remote, &ctx, accepted, &meter, error);
    if (result && ctx_check(&ctx, error))
        return g_steal_pointer(&id);
    meter_clear(&meter);
    remote_sandbox_discard(remote, &patient, id);
    return NULL;
}

bool remote_sandbox_update(Remote *remote, const Ctx *ctx, const char *id, const json_t *request,
                           GError **error)
{
    g_autofree char *target = g_strconcat("/v1/sandboxes/", id, NULL);
    g_autoptr(json_t) result = operate(remote, ctx, "PATCH", target, request, error);
    return result;
}

bool remote_sandbox_delete(Remote *remote, const Ctx *ctx, const char *id, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/sandboxes/", id, NULL);
    g_autoptr(json_t) result = operate(remote, ctx, "DELETE", target, NULL, error);
    return result;
}

void remote_sandbox_discard(Remote *remote, const Ctx *ctx, const char *id)
{
    g_autoptr(GError) error = NULL;
    if (!remote_sandbox_delete(remote, ctx, id, &error) && !error_is(error, BERTH_ERROR_NOT_FOUND) &&
        !error_is(error, BERTH_ERROR_CANCELLED))
        cli_say("cannot delete %s: %s", id, error->message);
}
