#include "http/router.h"

#include "http/url.h"

#include <string.h>

typedef struct {
    const char *method, *pattern;
    const void *target;
} Route;

struct HttpRouter {
    Route *routes;
    size_t count;
};

typedef struct {
    const char *start[HTTP_ROUTE_PARAMS_MAX];
    size_t size[HTTP_ROUTE_PARAMS_MAX];
    size_t count;
} Captures;

HttpRouter *http_router_new(void)
{
    return g_new0(HttpRouter, 1);
}

void http_router_add(HttpRouter *router, const char *method, const char *pattern, const void *target)
{
    size_t params = 0;
    for (const char *brace = strchr(pattern, '{'); brace; brace = strchr(brace + 1, '{')) {
        params++;
        g_assert(params <= HTTP_ROUTE_PARAMS_MAX && strchr(brace, '}'));
    }
    router->routes = g_renew(Route, router->routes, router->count + 1);
    router->routes[router->count++] = (Route){ method, pattern, target };
}

void http_router_free(HttpRouter *router)
{
    g_free(router->routes);
    g_free(router);
}

static bool pattern_matches(const char *pattern, const char *path, Captures *captures)
{
    while (*pattern) {
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        size_t size = strcspn(path, "/:");
        if (size == 0)
            return false;
        captures->start[captures->count] = path;
        captures->size[captures->count++] = size;
        path += size;
        pattern = strchr(pattern, '}') + 1;
    }
    return *path == '\0';
}

static HttpRouteResult take_route(HttpMatch *match, const Route *route, const Captures *captures)
{
    for (size_t i = 0; i < captures->count; i++) {
        match->params[i] = url_decode(captures->start[i], captures->size[i], NULL);
        if (!match->params[i])
            return HTTP_ROUTE_NO_PATH;
    }
    match->target = route->target;
    match->pattern = route->pattern;
    return HTTP_ROUTE_FOUND;
}

static void allow_method(HttpMatch *match, const char *method)
{
    g_autofree char *before = match->allow;
    const char *more = strcmp(method, "GET") == 0 ? "GET, HEAD" : method;
    match->allow = before ? g_strconcat(before, ", ", more, NULL) : g_strdup(more);
}

HttpRouteResult http_router_match(const HttpRouter *router, const char *method, const char *path,
                                  HttpMatch *match)
{
    const char *stand_in = strcmp(method, "HEAD") == 0 ? "GET" : method;
    for (size_t i = 0; i < router->count; i++) {
        const Route *route = &router->routes[i];
        Captures captures = { 0 };
        if (!pattern_matches(route->pattern, path, &captures))
            continue;
        if (strcmp(route->method, method) == 0 || strcmp(route->method, stand_in) == 0)
            return take_route(match, route, &captures);
        allow_method(match, route->method);
    }
    return match->allow ? HTTP_ROUTE_WRONG_METHOD : HTTP_ROUTE_NO_PATH;
}

const char *http_match_param(const HttpMatch *match, const char *name)
{
    size_t index = 0, size = strlen(name);
    for (const char *brace = strchr(match->pattern, '{'); brace; brace = strchr(brace + 1, '{'), index++)
        if (strncmp(brace + 1, name, size) == 0 && brace[size + 1] == '}')
            return match->params[index];
    return NULL;
}

void http_match_clear(HttpMatch *match)
{
    for (size_t i = 0; i < HTTP_ROUTE_PARAMS_MAX; i++)
        g_free(match->params[i]);
    g_free(match->allow);
    *match = (HttpMatch){ 0 };
}
