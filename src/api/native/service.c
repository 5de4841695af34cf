/* The routes that describe the server itself. */
#include "api/native/routes.h"

#include "base/embed.h"

extern const Embedded openapi_document;

static bool get_health(Request *request, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (core_ready(request->core, &cause))
        return request_reply(request, 200, json_pack("{s:b}", "ok", true));

    /* Probes read the status; `retryable` tells a client whether waiting will help. */
    request->error_status = 503;
    if (error_is(cause, BERTH_ERROR_UNAVAILABLE))
        return fail_with(error, cause);
    return fail(error, BERTH_ERROR_PRECONDITION, "%s", cause->message);
}

static bool get_openapi(Request *request, GError **error)
{
    return request_send(request, 200, openapi_document.data, openapi_document.size);
}

const Route service_routes[] = {
    { "GET", "/healthz", get_health, ROLE_NONE, ROUTE_PUBLIC },
    { "GET", "/openapi.json", get_openapi, ROLE_NONE, ROUTE_PUBLIC },
    { 0 },
};
