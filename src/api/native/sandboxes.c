/* The routes that create, find, change and delete sandboxes. */
#include "api/native/network_policy.h"
#include "api/native/page.h"
#include "api/native/routes.h"
#include "api/native/sandbox_json.h"
#include "core/lifecycle.h"

#include <string.h>

#define METADATA_FILTER "metadata."

static const char *const runtimes[] = { "qemu", "fc",     "firecracker", "ch", "cloud-hypervisor",
                                        "gv",   "gvisor", NULL };
static const char *const failure_actions[] = { "recover", "suspend", "fail", NULL };

/* What both create and update take. */
typedef struct {
    json_t *metadata;
    int64_t idle_timeout_ms;
    int idle_action;
} Settings;

static bool refuse_field(const json_t *body, const char *name, const char *advice, GError **error)
{
    const json_t *value = field_find(body, name);
    if (value && !json_is_null(value))
        return fail_field(error, BERTH_ERROR_UNSUPPORTED, name, "%s is not supported; %s", name, advice);
    return true;
}

static bool read_metadata(const json_t *body, json_t **metadata, GError **error)
{
    if (!field_object(body, "metadata", metadata, error))
        return false;
    const char *key;
    json_t *value;
    json_object_foreach (*metadata, key, value) {
        if (json_is_integer(value) || json_is_boolean(value))
            continue;
        g_autofree char *path = value_member_path("metadata", key);
        if (!json_is_string(value))
            return value_fail_type(value, path, "a string, an integer or a boolean", error);
        if (!value_check_string(value, path, error))
            return false;
    }
    return true;
}

static bool read_settings(const json_t *body, Settings *settings, GError **error)
{
    *settings = (Settings){
        .idle_timeout_ms = field_find(body, "idle_timeout") ? 0 : SANDBOX_IDLE_TIMEOUT_DEFAULT_MS,
        .idle_action = IDLE_SUSPEND,
    };
    int64_t snapshot_interval_ms;
    return refuse_field(body, "auto_lifecycle", "use idle_timeout and idle_action", error) &&
           read_metadata(body, &settings->metadata, error) &&
           field_duration(body, "idle_timeout", &settings->idle_timeout_ms, error) &&
           field_choice(body, "idle_action", idle_action_names, &settings->idle_action, error) &&
           field_duration(body, "snapshot_interval", &snapshot_interval_ms, error) &&
           network_policy_check(body, error);
}

static bool read_resources(const json_t *body, Resources *size, GError **error)
{
    return field_u32(body, "resources.vcpu", 1, SANDBOX_VCPUS_MAX, &size->vcpus, error) &&
           field_u32(body, "resources.memory_mib", SANDBOX_MEMORY_MIN_MIB, UINT32_MAX, &size->memory_mib,
                     error) &&
           field_u32(body, "resources.disk_mib", 0, UINT32_MAX, &size->disk_mib, error);
}

static bool read_spec(const json_t *body, SandboxSpec *spec, GError **error)
{
    Settings settings;
    json_t *env = NULL;
    int runtime, on_failure;
    if (!refuse_field(body, "snapshot", "create the sandbox from a template", error) ||
        !read_settings(body, &settings, error) || !read_resources(body, &spec->resources, error) ||
        !field_string(body, "template", &spec->template_ref, error) ||
        !field_string(body, "name", &spec->name, error) || !field_string_map(body, "env", &env, error) ||
        !field_choice(body, "runtime", runtimes, &runtime, error) ||
        !field_choice(body, "on_failure", failure_actions, &on_failure, error))
        return false;

    spec->env = env;
    spec->metadata = settings.metadata;
    spec->idle_timeout_ms = settings.idle_timeout_ms;
    spec->idle_action = (IdleAction)settings.idle_action;
    return true;
}

/* Takes what a lifecycle call returned. */
static bool reply_accepted(Request *request, OperationRow *returned)
{
    g_autoptr(OperationRow) operation = returned;
    return operation && request_reply(request, 202, operation_accepted_json(operation));
}

static bool create_sandbox(Request *request, GError **error)
{
    SandboxSpec spec = { 0 };
    return read_spec(request->body, &spec, error) &&
           reply_accepted(request,
                          sandbox_create(request->core, request->ctx, &request->caller, &spec, error));
}

static bool update_sandbox(Request *request, GError **error)
{
    Settings settings;
    if (!read_settings(request->body, &settings, error))
        return false;

    g_autoptr(json_t) empty = json_object();
    IdleAction idle_action = (IdleAction)settings.idle_action;
    SandboxChange change = {
        .metadata = json_is_null(field_find(request->body, "metadata")) ? empty : settings.metadata,
        .idle_timeout_ms = field_find(request->body, "idle_timeout") ? &settings.idle_timeout_ms : NULL,
        .idle_action = json_is_string(field_find(request->body, "idle_action")) ? &idle_action : NULL,
    };
    return reply_accepted(request, sandbox_update(request->core, request->ctx, &request->caller,
                                                  &request->sandbox, &change, error));
}

static bool delete_sandbox(Request *request, GError **error)
{
    return reply_accepted(
        request, sandbox_delete(request->core, request->ctx, &request->caller, &request->sandbox, error));
}

static bool get_sandbox(Request *request, GError **error)
{
    g_autoptr(SandboxRow) row =
        sandbox_get(request->core, request->ctx, &request->caller, &request->sandbox, error);
    return row && request_reply(request, 200, sandbox_json(row));
}

static bool get_operation(Request *request, GError **error)
{
    g_autoptr(OperationRow) row =
        operation_get(request->core, request->ctx, &request->caller, &request->operation, error);
    return row && request_reply(request, 200, operation_json(row));
}

static bool filter_by_states(const char *list, uint32_t *states, GError **error)
{
    g_auto(GStrv) names = g_strsplit(list, ",", -1);
    for (char **name = names; *name; name++) {
        int state;
        if (!value_choose(*name, "state", sandbox_state_names, &state, error))
            return false;
        *states |= 1U << state;
    }
    return true;
}

static bool filter_by_metadata(const char *key, const char *value, json_t *wanted, GError **error)
{
    g_autofree char *path = value_member_path("metadata", key);
    if (json_object_get(wanted, key))
        return fail_field(error, BERTH_ERROR_INVALID, path, "%s is given twice", path);
    if (json_object_size(wanted) == SANDBOX_METADATA_MAX_KEYS)
        return fail_field(error, BERTH_ERROR_INVALID, path, "a list takes at most %d metadata filters",
                          SANDBOX_METADATA_MAX_KEYS);
    if (json_object_set_new(wanted, key, json_string(value)) != 0)
        return fail_field(error, BERTH_ERROR_INVALID, path, "%s is not valid UTF-8", path);
    return true;
}

static bool read_filters(const UrlQuery *query, uint32_t *states, json_t *metadata, GError **error)
{
    for (size_t i = 0; i < query->count; i++) {
        const UrlParam *param = &query->params[i];
        if (g_str_equal(param->name, "state") && !filter_by_states(param->value, states, error))
            return false;
        if (g_str_has_prefix(param->name, METADATA_FILTER) &&
            !filter_by_metadata(param->name + strlen(METADATA_FILTER), param->value, metadata, error))
            return false;
    }
    return true;
}

static json_t *sandbox_item(const void *item, ListPosition *position)
{
    const SandboxRow *row = item;
    *position = (ListPosition){ row->created_us, row->id };
    return sandbox_json(row);
}

static bool list_sandboxes(Request *request, GError **error)
{
    Page page;
    g_autoptr(json_t) metadata = json_object();
    SandboxFilter filter = { .metadata = metadata };
    if (!page_read(request, &page, error) ||
        !read_filters(http_exchange_query(request->http), &filter.states, metadata, error))
        return false;

    filter.after = page.resumes ? &page.after : NULL;
    filter.limit = page.limit + 1;
    g_autoptr(GPtrArray) rows = sandbox_list(request->core, request->ctx, &request->caller, &filter, error);
    return rows && request_reply(request, 200, page_json(&page, rows, sandbox_item));
}

const Route sandbox_routes[] = {
    { "POST", "/sandboxes", create_sandbox, ROUTE_FAILS_CLEANLY },
    { "GET", "/sandboxes", list_sandboxes },
    { "GET", "/sandboxes/{sandbox_id}", get_sandbox },
    { "PATCH", "/sandboxes/{sandbox_id}", update_sandbox, ROUTE_FAILS_CLEANLY },
    { "DELETE", "/sandboxes/{sandbox_id}", delete_sandbox, ROUTE_FAILS_CLEANLY },
    { "GET", "/operations/{operation_id}", get_operation },
    { 0 },
};
