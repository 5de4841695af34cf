#include "http/url.h"

#include "http/message.h"

#include <string.h>

bool base_url_parse(const char *text, BaseUrl *url, GError **error)
{
    *url = (BaseUrl){ .secure = g_ascii_strncasecmp(text, "https://", strlen("https://")) == 0 };
    if (!url->secure && g_ascii_strncasecmp(text, "http://", strlen("http://")) != 0)
        return fail(error, BERTH_ERROR_INVALID, "the URL must start with http:// or https://");

    const char *start = strchr(text, '/') + 2, *path = strchrnul(start, '/');
    g_autofree char *authority = g_strndup(start, (size_t)(path - start));
    if (strchr(authority, '@') || strpbrk(start, "?#"))
        return fail(error, BERTH_ERROR_INVALID, "the URL must have no user, query or fragment");
    if (!address_parse(authority, url->secure ? 443 : 80, &url->address, error))
        return false;
    if (*path && !http_is_target(path))
        return fail(error, BERTH_ERROR_INVALID, "the URL's path must be percent-encoded");

    size_t size = strlen(path);
    while (size > 0 && path[size - 1] == '/')
        size--;
    url->path = g_strndup(path, size);
    return true;
}

void base_url_clear(BaseUrl *url)
{
    g_clear_pointer(&url->path, g_free);
}

char *url_decode(const char *text, size_t size, GError **error)
{
    char *decoded = g_uri_unescape_segment(text, text + size, NULL);
    if (!decoded)
        fail(error, BERTH_ERROR_INVALID, "in a URL, \"%%\" must be followed by two hex digits other than 00");
    return decoded;
}

void url_append_param(GString *target, const char *name, const char *value)
{
    g_string_append_c(target, strchr(target->str, '?') ? '&' : '?');
    g_string_append_uri_escaped(target, name, NULL, FALSE);
    g_string_append_c(target, '=');
    g_string_append_uri_escaped(target, value, NULL, FALSE);
}

static bool add_param(UrlQuery *query, const char *pair, GError **error)
{
    if (query->count == URL_QUERY_PARAMS_MAX)
        return fail(error, BERTH_ERROR_INVALID, "the query has more than %d parameters",
                    URL_QUERY_PARAMS_MAX);

    size_t name_size = strcspn(pair, "=");
    const char *encoded = pair + name_size + (pair[name_size] == '=');
    g_autofree char *name = url_decode(pair, name_size, error);
    char *value = name ? url_decode(encoded, strlen(encoded), error) : NULL;
    if (!value)
        return false;
    query->params = g_renew(UrlParam, query->params, query->count + 1);
    query->params[query->count++] = (UrlParam){ g_steal_pointer(&name), value };
    return true;
}

bool url_query_parse(const char *text, UrlQuery *query, GError **error)
{
    *query = (UrlQuery){ 0 };
    g_autofree char *copy = g_strdelimit(g_strdup(text), "+", ' ');
    char *rest = NULL;
    for (const char *pair = strtok_r(copy, "&", &rest); pair; pair = strtok_r(NULL, "&", &rest)) {
        if (!add_param(query, pair, error)) {
            url_query_clear(query);
            return false;
        }
    }
    return true;
}

const char *url_query_get(const UrlQuery *query, const char *name)
{
    for (size_t i = 0; i < query->count; i++)
        if (strcmp(query->params[i].name, name) == 0)
            return query->params[i].value;
    return NULL;
}

void url_query_clear(UrlQuery *query)
{
    for (size_t i = 0; i < query->count; i++) {
        g_free(query->params[i].name);
        g_free(query->params[i].value);
    }
    g_free(query->params);
    *query = (UrlQuery){ 0 };
}
