/* Reading and verifying an organization's audit log. */
#include "api/native/page.h"
#include "api/native/routes.h"

static const char *const orders[] = { "oldest", "newest", NULL };

static bool read_id(const Request *request, const char *name, const char *prefix, Uuid *id, GError **error)
{
    const char *text = request_query(request, name);
    g_autoptr(GError) cause = NULL;
    return !text || id_parse(prefix, text, id, &cause) ||
           fail_field(error, BERTH_ERROR_INVALID, name, "%s", cause->message);
}

static bool read_since(const Request *request, int64_t *since_us, GError **error)
{
    const char *text = request_query(request, "since");
    g_autoptr(GDateTime) time = text ? g_date_time_new_from_iso8601(text, NULL) : NULL;
    if (time)
        *since_us = g_date_time_to_unix(time) * US_PER_SECOND + g_date_time_get_microsecond(time);
    return time || !text ||
           fail_field(error, BERTH_ERROR_INVALID, "since",
                      "since must be a time such as 2030-01-31T12:00:00Z");
}

static bool read_filter(const Request *request, const Page *page, AuditFilter *filter, GError **error)
{
    int order = 0;
    *filter = (AuditFilter){ .before = INT64_MAX, .since_us = INT64_MIN, .limit = page->limit + 1 };
    if (!request_query_choice(request, "order", orders, &order, error) ||
        !request_query_int(request, "after", 0, INT64_MAX, &filter->after, error) ||
        !read_since(request, &filter->since_us, error) ||
        !read_id(request, "sandbox_id", ID_SANDBOX, &filter->sandbox, error) ||
        !read_id(request, "api_key_id", ID_API_KEY, &filter->key, error))
        return false;
    filter->newest_first = order != 0;
    if (page->resumes)
        *(filter->newest_first ? &filter->before : &filter->after) = page->after.created_us;
    return true;
}

static json_t *entry_item(const void *entry, ListPosition *position)
{
    *position = (ListPosition){ .created_us = json_integer_value(json_object_get(entry, "seq")) };
    return json_incref((json_t *)entry);
}

static bool list_entries(Request *request, GError **error)
{
    Page page;
    AuditFilter filter;
    g_autoptr(json_t) entries =
        page_read(request, &page, error) && read_filter(request, &page, &filter, error)
            ? audit_list(request->core, request->ctx, &request->organization.id, &filter, error)
            : NULL;
    g_autoptr(GPtrArray) rows = g_ptr_array_new();
    for (size_t i = 0; i < json_array_size(entries); i++)
        g_ptr_array_add(rows, json_array_get(entries, i));
    return entries && request_reply(request, 200, page_json(&page, rows, entry_item));
}

static bool verify_log(Request *request, GError **error)
{
    const char *text = NULL;
    AuditAnchor anchor = { 0 };
    if (!field_string(request->body, "anchor", &text, error) ||
        (text && !audit_anchor_parse(text, &anchor, error)))
        return false;
    json_t *report = audit_verify(request->core, request->ctx, &request->organization.id, anchor, error);
    return report && request_reply(request, 200, report);
}

const Route audit_routes[] = {
    { "GET", "/admin/organizations/{organization}/audit", list_entries, ROLE_ADMIN,
      ROUTE_DELETED_ORGANIZATION },
    { "POST", "/admin/organizations/{organization}/audit:verify", verify_log, ROLE_ADMIN,
      ROUTE_READ_ONLY | ROUTE_DELETED_ORGANIZATION },
    { 0 },
};
