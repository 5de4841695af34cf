#include "api/ports/proxy.h"

#include "api/ports/forward.h"
#include "api/ports/host.h"
#include "api/ports/pass.h"
#include "base/cleanup.h"
#include "base/text.h"

#include <string.h>

/* The token leaves the address bar before any of the guest's scripts can read it there. */
static bool trade_for_cookie(HttpExchange *exchange, const Pass *pass, bool secure, GError **error)
{
    HttpHeaders *headers = http_exchange_response_headers(exchange);
    g_autofree char *cookie = pass_cookie(pass, secure);
    http_headers_add(headers, "Set-Cookie", cookie);
    http_headers_add(headers, "Cache-Control", "no-store");
    /* With more than one slash it would name another host. */
    http_headers_addf(headers, "Location", "/%s", pass->target + strspn(pass->target, "/\\"));
    return http_exchange_respond(exchange, http_exchange_ctx(exchange), 303, NULL, NULL, 0, error);
}

static bool is_browsing(const HttpRequest *request)
{
    return g_str_equal(request->method, "GET") && http_headers_lists(request->headers, "Accept", "text/html");
}

static bool serve(Core *core, HttpExchange *exchange, const PortHost *host, GError **error)
{
    const HttpRequest *request = http_exchange_request(exchange);
    bool secure = port_urls_are_secure(core_config(core));
    g_auto(Pass) pass = { 0 };
    pass_take(&pass, request, secure);
    g_autoptr(Visit) visit =
        visit_begin(core, http_exchange_ctx(exchange), &host->sandbox, host->port, pass.token, error);
    if (!visit)
        return false;
    if (!visit->row.is_public && pass.in_query && is_browsing(request))
        return trade_for_cookie(exchange, &pass, secure, error);

    http_headers_add(&pass.headers, "X-Forwarded-For", http_exchange_peer(exchange)->host);
    if (!http_headers_get(&pass.headers, "X-Forwarded-Proto"))
        http_headers_add(&pass.headers, "X-Forwarded-Proto", secure ? "https" : "http");
    Ctx ctx = ctx_with_cancel(http_exchange_ctx(exchange), visit->revoked);
    g_autoptr(PortConnection) service =
        port_connect(core, &ctx, &(Caller){ .org = visit->row.org }, &host->sandbox, host->port, error);
    return service && forward_exchange(exchange, pass.target, &pass.headers, service, error);
}

/* A sandbox that is gone is not 404, which a client would take for the service's own answer. */
static void refuse(HttpExchange *exchange, const PortHost *host, const GError *cause)
{
    int status = 502;
    g_autofree char *message = NULL;
    if (error_is(cause, BERTH_ERROR_FORBIDDEN)) {
        status = 403;
        message =
            g_strconcat(cause->message, "; send it as " PASS_HEADER ", or as ?" PASS_PARAMETER "=", NULL);
    } else if (error_is(cause, BERTH_ERROR_NOT_FOUND)) {
        message = g_strdup("The sandbox was not found, or this port of it has not been opened");
    } else {
        status = error_is(cause, BERTH_ERROR_RATE_LIMITED) ? 429 : status;
        message = g_strdup(cause->message);
    }
    g_autoptr(json_t) body =
        json_pack("{si ss si so}", "code", status, "sandboxId", id_format_compact(&host->sandbox).text,
                  "port", host->port, "message", json_lossy_string(message));
    g_autofree char *text = json_dumps(body, JSON_COMPACT);
    HttpHeaders *headers = http_exchange_response_headers(exchange);
    http_headers_clear(headers);
    http_headers_add(headers, "X-Content-Type-Options", "nosniff");
    http_exchange_respond(exchange, http_exchange_ctx(exchange), status, "application/json", text,
                          strlen(text), NULL);
}

bool port_proxy_serve(Core *core, HttpExchange *exchange)
{
    PortHost host;
    if (!port_host_parse(http_exchange_header(exchange, "Host"), &host))
        return false;
    g_autoptr(GError) error = NULL;
    if (!serve(core, exchange, &host, &error) && http_exchange_status(exchange) == 0)
        refuse(exchange, &host, error);
    return true;
}
