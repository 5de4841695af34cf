#include "cli/remote_sandbox.h"

#include "base/uuid.h"
#include "cli/cli.h"
#include "cli/meter.h"

#include <string.h>

#define PAGE_SIZE "1000"
#define MATCHES_SHOWN_MAX 10
#define OPERATION_POLL_MS 250
#define EXPLAIN_AFTER_MS 500

static json_t *list_page(Remote *remote, const Ctx *ctx, char *const *labels, const char *cursor,
                         GError **error)
{
    g_autoptr(GString) target = g_string_new("/v1/sandboxes?limit=" PAGE_SIZE);
    for (char *const *label = labels; label && *label; label++) {
        const char *equals = strchrnul(*label, '=');
        g_autofree char *name = g_strdup_printf("metadata.%.*s", (int)(equals - *label), *label);
        url_append_param(target, name, *equals ? equals + 1 : "");
    }
    if (cursor)
        url_append_param(target, "cursor", cursor);
    return remote_call(remote, ctx, "GET", target->str, NULL, error);
}

json_t *remote_sandbox_list(Remote *remote, const Ctx *ctx, char *const *labels, GError **error)
{
    g_autoptr(json_t) all = json_array();
    g_autofree char *cursor = NULL;
    do {
        g_autoptr(json_t) page = list_page(remote, ctx, labels, cursor, error);
        if (!page)
            return NULL;
        if (json_array_extend(all, json_object_get(page, "data")) < 0)
            return fail_null(error, BERTH_ERROR_PROTOCOL, "%s sent no list; is it a Berth server?",
                             remote->url);
        g_free(cursor);
        cursor = g_strdup(json_text(page, "next_cursor"));
    } while (*cursor);
    return g_steal_pointer(&all);
}

json_t *remote_sandbox_get(Remote *remote, const Ctx *ctx, const char *id, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/sandboxes/", id, NULL);
    return remote_call(remote, ctx, "GET", target, NULL, error);
}

/* It goes into paths and onto the terminal, so it must be what it claims. */
static char *take_id(const json_t *object, const char *key, const char *prefix, GError **error)
{
    Uuid id;
    if (!id_parse(prefix, json_text(object, key), &id, NULL))
        return fail_null(error, BERTH_ERROR_PROTOCOL, "the server's answer has no valid `%s`", key);
    return g_strdup(id_format(prefix, &id).text);
}

static bool has_name(const json_t *sandbox, const char *name)
{
    return *name && strcmp(json_text(sandbox, "name"), name) == 0;
}

static char *id_digits(const char *id)
{
    GString *digits = g_string_new(g_str_has_prefix(id, ID_SANDBOX) ? id + strlen(ID_SANDBOX) : id);
    g_string_replace(digits, "-", "", 0);
    return g_string_free(g_string_ascii_down(digits), FALSE);
}

static bool has_id_prefix(const json_t *sandbox, const char *prefix)
{
    g_autofree char *all = id_digits(json_text(sandbox, "id"));
    g_autofree char *some = id_digits(prefix);
    return *some && g_str_has_prefix(all, some);
}

static json_t *select_matches(const json_t *sandboxes, bool (*matches)(const json_t *, const char *),
                              const char *text)
{
    json_t *selected = json_array();
    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        if (matches(json_array_get(sandboxes, i), text))
            json_array_append(selected, json_array_get(sandboxes, i));
    return selected;
}

static char *only_match(const json_t *matches, const char *reference, GError **error)
{
    size_t count = json_array_size(matches);
    if (count == 0)
        return fail_null(error, BERTH_ERROR_NOT_FOUND,
                         "no sandbox has the name or id '%s'; `berth ls` lists them", reference);
    if (count == 1)
        return take_id(json_array_get(matches, 0), "id", ID_SANDBOX, error);

    g_autoptr(GString) ids = g_string_new(NULL);
    for (size_t i = 0; i < MIN(count, MATCHES_SHOWN_MAX); i++)
        g_string_append_printf(ids, "%s%s", i ? ", " : "", json_text(json_array_get(matches, i), "id"));
    return fail_null(error, BERTH_ERROR_CONFLICT, "'%s' matches %zu sandboxes; name one of %s%s", reference,
                     count, ids->str, count > MATCHES_SHOWN_MAX ? ", ..." : "");
}

char *remote_sandbox_resolve(Remote *remote, const Ctx *ctx, const char *reference, GError **error)
{
    Uuid id;
    if (id_parse(ID_SANDBOX, reference, &id, NULL))
        return g_strdup(id_format(ID_SANDBOX, &id).text);
    g_autoptr(json_t) all = remote_sandbox_list(remote, ctx, NULL, error);
    if (!all)
        return NULL;
    g_autoptr(json_t) named = select_matches(all, has_name, reference);
    g_autoptr(json_t) prefixed = select_matches(all, has_id_prefix, reference);
    return only_match(json_array_size(named) ? named : prefixed, reference, error);
}

static bool has_ended(const json_t *operation)
{
    return g_strv_contains((const char *[]){ "succeeded", "failed", "canceled", NULL },
                           json_text(operation, "state"));
}

/* `accepted` is the answer to a lifecycle call. */
static bool await_operation(Remote *remote, const Ctx *ctx, const json_t *accepted, Meter *meter,
                            GError **error)
{
    g_autofree char *id = take_id(accepted, "operation_id", ID_OPERATION, error);
    if (!id)
        return false;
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
            return false;
    }
    const char *reason = json_text(operation, "terminal_error");
    return strcmp(json_text(operation, "state"), "succeeded") == 0 ||
           fail(error, BERTH_ERROR_INTERNAL, "%s", *reason ? reason : "the operation was cancelled");
}

static bool check_name_is_free(Remote *remote, const Ctx *ctx, const char *name, GError **error)
{
    g_autoptr(json_t) all = remote_sandbox_list(remote, ctx, NULL, error);
    if (!all)
        return false;
    g_autoptr(json_t) named = select_matches(all, has_name, name);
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
    g_autofree char *id = accepted ? take_id(accepted, "sandbox_id", ID_SANDBOX, error) : NULL;
    if (!id)
        return NULL;
    if (await_operation(remote, &ctx, accepted, &meter, error) && ctx_check(&ctx, error))
        return g_steal_pointer(&id);
    meter_clear(&meter);
    remote_sandbox_discard(remote, &patient, id);
    return NULL;
}

bool remote_sandbox_delete(Remote *remote, const Ctx *ctx, const char *id, GError **error)
{
    g_autofree char *target = g_strconcat("/v1/sandboxes/", id, NULL);
    g_auto(Meter) meter = meter_start();
    g_autoptr(json_t) accepted = remote_call(remote, ctx, "DELETE", target, NULL, error);
    return accepted && await_operation(remote, ctx, accepted, &meter, error);
}

void remote_sandbox_discard(Remote *remote, const Ctx *ctx, const char *id)
{
    g_autoptr(GError) error = NULL;
    if (!remote_sandbox_delete(remote, ctx, id, &error) && !error_is(error, BERTH_ERROR_NOT_FOUND) &&
        !error_is(error, BERTH_ERROR_CANCELLED))
        cli_say("cannot delete %s: %s", id, error->message);
}
