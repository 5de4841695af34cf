/* The routes that create, find, change and delete sandboxes. */
#include "api/native/page.h"
#include "api/native/routes.h"
#include "api/native/sandbox_fields.h"
#include "api/native/sandbox_json.h"

#include <string.h>

#define METADATA_FILTER "metadata."

static bool create_sandbox(Request *request, GError **error)
{
    g_auto(SpecFields) fields = { 0 };
    return spec_fields_read(request->body, &fields, error) &&
           reply_accepted_policy(
               request, sandbox_create(request->core, request->ctx, &request->caller, &fields.spec, error),
               fields.spec.policy);
}

static bool update_sandbox(Request *request, GError **error)
{
    g_auto(ChangeFields) fields = { 0 };
    return change_fields_read(request->body, &fields, error) &&
           reply_accepted_policy(request,
                                 sandbox_update(request->core, request->ctx, &request->caller,
                                                &request->sandbox, &fields.change, error),
                                 fields.change.policy);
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
    { "POST", "/sandboxes", create_sandbox, ROLE_MEMBER, ROUTE_FAILS_CLEANLY },
    { "GET", "/sandboxes", list_sandboxes, ROLE_READ_ONLY },
    { "GET", "/sandboxes/{sandbox_id}", get_sandbox, ROLE_READ_ONLY },
    { "PATCH", "/sandboxes/{sandbox_id}", update_sandbox, ROLE_MEMBER, ROUTE_FAILS_CLEANLY },
    { "DELETE", "/sandboxes/{sandbox_id}", delete_sandbox, ROLE_MEMBER, ROUTE_FAILS_CLEANLY },
    { "GET", "/operations/{operation_id}", get_operation, ROLE_READ_ONLY },
    { 0 },
};
