/* Any text must come through a query unchanged. */
#include "fuzz.h"
#include "http/message.h"
#include "http/url.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    g_auto(BaseUrl) url = { 0 };
    if (base_url_parse(text, &url, NULL))
        g_assert(address_parse(address_format(&url.address).text, ADDRESS_PORT_REQUIRED, &url.address, NULL));
    g_auto(UrlQuery) parsed = { 0 };
    url_query_parse(text, &parsed, NULL);

    g_autoptr(GString) target = g_string_new("/");
    url_append_param(target, text, text);
    g_auto(UrlQuery) query = { 0 };
    g_assert(http_is_target(target->str) && url_query_parse(target->str + strlen("/?"), &query, NULL));
    g_assert(query.count == 1 && g_strcmp0(url_query_get(&query, text), text) == 0);
    return 0;
}
