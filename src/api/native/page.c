/* A cursor holds the time and the id of the last row shown. It needs no signature: any position is one that
 * the caller could have reached by paging. */
#include "api/native/page.h"

#include <string.h>

#define CURSOR_PREFIX "pc1_"

static char *base64url_encode(const void *data, size_t size)
{
    char *text = g_base64_encode(data, size);
    text[strcspn(text, "=")] = '\0';
    return g_strdelimit(g_strdelimit(text, "+", '-'), "/", '_');
}

/* Lenient about what is not base64. */
static bool base64url_decode(const char *text, void *out, size_t size)
{
    g_autofree char *padded = g_strdup_printf("%s%.*s", text, (int)(-strlen(text) % 4), "===");
    gsize decoded_size;
    g_autofree guchar *decoded =
        g_base64_decode(g_strdelimit(g_strdelimit(padded, "-", '+'), "_", '/'), &decoded_size);
    if (decoded_size != size)
        return false;
    memcpy(out, decoded, size);
    return true;
}

static char *cursor_format(const ListPosition *position)
{
    int64_t time_be = GINT64_TO_BE(position->created_us);
    g_autofree char *time = base64url_encode(&time_be, sizeof time_be);
    g_autofree char *id = base64url_encode(position->id.bytes, sizeof position->id.bytes);
    return g_strconcat(CURSOR_PREFIX, time, ".", id, NULL);
}

static bool cursor_parse(const char *text, ListPosition *position)
{
    if (!g_str_has_prefix(text, CURSOR_PREFIX))
        return false;
    g_auto(GStrv) parts = g_strsplit(text + strlen(CURSOR_PREFIX), ".", 2);
    int64_t time_be;
    if (g_strv_length(parts) != 2 || !base64url_decode(parts[0], &time_be, sizeof time_be) ||
        !base64url_decode(parts[1], position->id.bytes, sizeof position->id.bytes))
        return false;
    position->created_us = GINT64_FROM_BE(time_be);

    g_autofree char *canonical = cursor_format(position);
    return g_str_equal(text, canonical);
}

bool page_read(const Request *request, Page *page, GError **error)
{
    int64_t limit = PAGE_LIMIT_DEFAULT;
    if (!request_query_int(request, "limit", 1, PAGE_LIMIT_MAX, &limit, error))
        return false;

    const char *cursor = request_query(request, "cursor") ?: "";
    *page = (Page){ .limit = (size_t)limit, .resumes = *cursor != '\0' };
    if (page->resumes && !cursor_parse(cursor, &page->after))
        return fail_field(error, BERTH_ERROR_INVALID, "cursor",
                          "\"%.64s\" is not a cursor; pass the next_cursor of the page before", cursor);
    return true;
}

json_t *page_json(const Page *page, const GPtrArray *rows, PageItemFunc *item_json)
{
    json_t *data = json_array();
    ListPosition last = { 0 };
    for (size_t i = 0; i < MIN(rows->len, page->limit); i++)
        json_array_append_new(data, item_json(rows->pdata[i], &last));

    g_autofree char *cursor = rows->len > page->limit ? cursor_format(&last) : NULL;
    return json_pack("{s:o, s:s?}", "data", data, "next_cursor", cursor);
}
