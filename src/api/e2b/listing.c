/* Lists of sandboxes. */
#include "api/e2b/reference.h"
#include "api/e2b/sandbox_json.h"
#include "core/lifecycle.h"

#include <string.h>

#define BATCH_ROWS 1000

typedef struct {
    json_t *metadata;
    bool running, paused, ascending;
    const char *template_name; /* "" is any */
    int64_t started_after_us;
} Filter;

/* Clients escape each key and value, then the whole, and then that again as any parameter. */
static bool read_metadata(const char *given, json_t *metadata, GError **error)
{
    g_autofree char *text = url_decode(given, strlen(given), error);
    g_auto(UrlQuery) pairs = { 0 };
    if (!text || !url_query_parse(text, &pairs, error))
        return false;
    for (size_t i = 0; i < pairs.count; i++)
        if (json_object_set_new(metadata, pairs.params[i].name, json_string(pairs.params[i].value)) != 0)
            return fail(error, BERTH_ERROR_INVALID, "the metadata filter is not UTF-8");
    return true;
}

static bool read_states(const UrlQuery *query, Filter *filter, GError **error)
{
    static const char *const states[] = { "running", "paused", NULL };
    for (const UrlParam *param = query->params; param < query->params + query->count; param++) {
        g_auto(GStrv) names = g_strsplit(g_str_equal(param->name, "state") ? param->value : "", ",", -1);
        for (char **name = names; *name; name++) {
            int paused;
            if (!value_choose(*name, "state", states, &paused, error))
                return false;
            *(paused ? &filter->paused : &filter->running) = true;
        }
    }
    if (!filter->running && !filter->paused)
        filter->running = filter->paused = true;
    return true;
}

static bool read_filter(const E2bCall *call, Filter *filter, GError **error)
{
    static const char *const orders[] = { "desc", "asc", NULL };
    const char *after = e2b_query(call, "startedAfter");
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) time = after ? g_date_time_new_from_iso8601(after, utc) : NULL;
    if (after && !time)
        return fail(error, BERTH_ERROR_INVALID, "startedAfter must be a time such as 2030-01-31T12:00:00Z");
    if (time)
        filter->started_after_us =
            g_date_time_to_unix(time) * US_PER_SECOND + g_date_time_get_microsecond(time);
    int order = 0;
    bool read = value_choose(e2b_query(call, "order") ?: orders[0], "order", orders, &order, error) &&
                read_states(http_exchange_query(call->http), filter, error) &&
                read_metadata(e2b_query(call, "metadata") ?: "", filter->metadata, error);
    filter->ascending = order == 1;
    return read;
}

static bool passes(const Filter *filter, const SandboxRow *row)
{
    return e2b_sandbox_exists(row) && (e2b_sandbox_is_paused(row) ? filter->paused : filter->running) &&
           row->created_us >= filter->started_after_us &&
           (!*filter->template_name || g_str_equal(filter->template_name, row->template_name));
}

static ListPosition position_of(const SandboxRow *row)
{
    return (ListPosition){ row->created_us, row->id };
}

static json_t *sandbox_item(const void *row, ListPosition *position)
{
    *position = position_of(row);
    return e2b_listed_json(row);
}

static bool is_on_or_after_page(const Filter *filter, const Page *page, const SandboxRow *row)
{
    const ListPosition *after = &page->after;
    int order = row->created_us != after->created_us ? (row->created_us > after->created_us ? 1 : -1)
                                                     : memcmp(&row->id, &after->id, sizeof row->id);
    return !page->resumes || (filter->ascending ? order > 0 : order < 0);
}

/* Rows come newest first. This keeps the page, and one more if there is one. */
static void consider(GPtrArray *kept, const Filter *filter, const Page *page, const SandboxRow *row)
{
    if (!is_on_or_after_page(filter, page, row) || (!filter->ascending && kept->len > page->limit))
        return;
    g_ptr_array_insert(kept, filter->ascending ? 0 : -1, sandbox_row_copy(row));
    g_ptr_array_set_size(kept, (int)MIN(kept->len, page->limit + 1));
}

static bool answer(E2bCall *call, const Filter *filter, const Page *page, GError **error)
{
    g_autoptr(GPtrArray) kept = g_ptr_array_new_with_free_func((GDestroyNotify)sandbox_row_free);
    size_t running = 0;
    ListPosition last;
    for (SandboxFilter batch = { .metadata = filter->metadata, .limit = BATCH_ROWS };; batch.after = &last) {
        g_autoptr(GPtrArray) rows = sandbox_list(call->core, call->ctx, &call->caller, &batch, error);
        if (!rows)
            return false;
        for (guint i = 0; i < rows->len; i++) {
            const SandboxRow *row = rows->pdata[i];
            last = position_of(row);
            if (!passes(filter, row))
                continue;
            running += !e2b_sandbox_is_paused(row);
            consider(kept, filter, page, row);
        }
        if (rows->len < BATCH_ROWS)
            break;
    }

    http_headers_addf(http_exchange_response_headers(call->http), "X-Total-Running", "%zu", running);
    return e2b_reply_page(call, page, kept, sandbox_item);
}

static bool list_sandboxes(E2bCall *call, GError **error)
{
    g_autoptr(json_t) metadata = json_object();
    g_auto(E2bReference) source = { 0 };
    e2b_reference_parse(e2b_query(call, "template") ?: "", &source);
    Filter filter = { metadata, .template_name = source.name };
    Page page;
    return read_filter(call, &filter, error) && e2b_page_read(call, &page, error) &&
           answer(call, &filter, &page, error);
}

/* The first version has no pages. */
static bool list_running(E2bCall *call, GError **error)
{
    g_autoptr(json_t) metadata = json_object();
    return read_metadata(e2b_query(call, "metadata") ?: "", metadata, error) &&
           answer(call, &(Filter){ metadata, .running = true, .template_name = "" },
                  &(Page){ .limit = INT32_MAX - 1 }, error);
}

const E2bRoute e2b_listing_routes[] = {
    { "GET", "/v2/sandboxes", list_sandboxes, ROLE_READ_ONLY },
    { "GET", "/sandboxes", list_running, ROLE_READ_ONLY },
    { 0 },
};
