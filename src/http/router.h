/* Finds what serves a method and a path.
 *
 * In a pattern such as "/sandboxes/{id}:exec" or "/sandboxes/{id}/files:stat", a {name} stands for one or
 * more characters other than "/" and ":", and all else for itself. Paths are matched while still encoded,
 * so a value may hold "%2F" or "%3A". The first route added that matches wins, and GET also serves HEAD. */
#pragma once

#include "base/error.h"

#define HTTP_ROUTE_PARAMS_MAX 4

typedef struct HttpRouter HttpRouter;

/* Starts as `g_auto(HttpMatch) match = { 0 };`. */
typedef struct {
    const void *target;
    const char *pattern;
    char *params[HTTP_ROUTE_PARAMS_MAX]; /* decoded, in the pattern's order */
    char *allow;                         /* for WRONG_METHOD: the value of the Allow header */
} HttpMatch;

typedef enum {
    HTTP_ROUTE_FOUND,
    HTTP_ROUTE_NO_PATH,      /* 404 */
    HTTP_ROUTE_WRONG_METHOD, /* 405 */
} HttpRouteResult;

HttpRouter *http_router_new(void);
/* Borrows all three. `target` is the caller's own, usually a row of its table of routes. */
void http_router_add(HttpRouter *router, const char *method, const char *pattern, const void *target);
void http_router_free(HttpRouter *router);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpRouter, http_router_free)

/* Safe from any thread once all routes are added. */
HttpRouteResult http_router_match(const HttpRouter *router, const char *method, const char *path,
                                  HttpMatch *match);
/* The value of {name}, or NULL if the pattern has none. */
const char *http_match_param(const HttpMatch *match, const char *name);
void http_match_clear(HttpMatch *match);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HttpMatch, http_match_clear)
