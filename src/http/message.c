#include "http/message.h"

#define COLLECT_FIRST_BYTES 1000UL

const char *http_status_text(int status)
{
    static const struct {
        int status;
        const char *text;
    } names[] = {
        { 100, "Continue" },
        { 101, "Switching Protocols" },
        { 200, "OK" },
        { 201, "Created" },
        { 202, "Accepted" },
        { 204, "No Content" },
        { 206, "Partial Content" },
        { 301, "Moved Permanently" },
        { 302, "Found" },
        { 303, "See Other" },
        { 304, "Not Modified" },
        { 307, "Temporary Redirect" },
        { 308, "Permanent Redirect" },
        { 400, "Bad Request" },
        { 401, "Unauthorized" },
        { 403, "Forbidden" },
        { 404, "Not Found" },
        { 405, "Method Not Allowed" },
        { 408, "Request Timeout" },
        { 409, "Conflict" },
        { 410, "Gone" },
        { 412, "Precondition Failed" },
        { 413, "Content Too Large" },
        { 414, "URI Too Long" },
        { 415, "Unsupported Media Type" },
        { 416, "Range Not Satisfiable" },
        { 417, "Expectation Failed" },
        { 422, "Unprocessable Content" },
        { 426, "Upgrade Required" },
        { 429, "Too Many Requests" },
        { 431, "Request Header Fields Too Large" },
        { 500, "Internal Server Error" },
        { 501, "Not Implemented" },
        { 502, "Bad Gateway" },
        { 503, "Service Unavailable" },
        { 504, "Gateway Timeout" },
        { 505, "HTTP Version Not Supported" },
        { 507, "Insufficient Storage" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (names[i].status == status)
            return names[i].text;
    return "";
}

bool http_is_target(const char *text)
{
    for (const char *c = text; *c; c++)
        if (!g_ascii_isgraph(*c) || *c == '#')
            return false;
    return text[0] == '/';
}

bool http_status_has_body(int status)
{
    return status >= 200 && status != 204 && status != 304;
}

GBytes *http_body_collect(HttpReadFunc *func, void *source, const Ctx *ctx, size_t max_bytes, GError **error)
{
    g_autofree char *body = NULL;
    size_t size = 0, capacity = 0;
    while (size <= max_bytes) {
        if (size == capacity) {
            capacity = MIN(MAX(2 * capacity, COLLECT_FIRST_BYTES), max_bytes) + 1;
            body = g_realloc(body, capacity);
        }
        ssize_t got = func(source, ctx, body + size, capacity - size, error);
        if (got < 0)
            return NULL;
        if (got == 0) {
            body[size] = '\0';
            return g_bytes_new_take(g_steal_pointer(&body), size);
        }
        size += (size_t)got;
    }
    return fail_null(error, BERTH_ERROR_TOO_LARGE, "the body is larger than the limit of %zu bytes",
                     max_bytes);
}

/* strftime() would follow the locale. */
HttpDate http_date_now(void)
{
    static const char days[][4] = { "Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat" };
    static const char months[][4] = { "Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                      "Jul", "Aug", "Sep", "Oct", "Nov", "Dec" };
    time_t seconds = time(NULL);
    struct tm now;
    gmtime_r(&seconds, &now);
    HttpDate date;
    g_snprintf(date.text, sizeof date.text, "%s, %02d %s %d %02d:%02d:%02d GMT", days[now.tm_wday],
               now.tm_mday, months[now.tm_mon], now.tm_year + 1900, now.tm_hour, now.tm_min, now.tm_sec);
    return date;
}
