/* One request to E2B's control plane, as a handler sees it: routed, authenticated, and with its JSON parsed.
 * All that it lends lives until the handler returns. */
#pragma once

#include "api/native/page.h"
#include "api/trail/trail.h"
#include "catalog/operations.h"
#include "core/core.h"
#include "http/exchange.h"
#include "http/router.h"

typedef struct {
    Core *core;
    HttpExchange *http;
    const Ctx *ctx;
    const HttpMatch *match;
    Caller caller;
    Uuid sandbox; /* from {sandboxID} in the pattern */
    json_t *body; /* an object, empty if nothing was sent */
    Trail *trail;
    struct IdempotentCall *unrecorded;
} E2bCall;

/* Calls e2b_reply(), or fails. */
typedef bool E2bHandler(E2bCall *call, GError **error);

typedef enum {
    E2B_IDEMPOTENT = 1 << 0, /* heeds Idempotency-Key. Any error must mean that nothing was done */
    E2B_SIGNED = 1 << 1,     /* needs no API key; the handler checks the URL, and reads the body itself */
} E2bRouteFlags;

typedef struct {
    const char *method, *pattern; /* see http/router.h */
    E2bHandler *handle;
    Role role; /* as in the native API's Route */
    unsigned flags;
} E2bRoute;

/* Each ends with an empty row. */
extern const E2bRoute e2b_sandbox_routes[], e2b_listing_routes[], e2b_telemetry_routes[],
    e2b_snapshot_routes[], e2b_secret_routes[], e2b_template_routes[], e2b_build_routes[],
    e2b_volume_routes[];

/* Takes the body, which is NULL for none. Returns true. */
bool e2b_reply(E2bCall *call, int status, json_t *body);
/* A query parameter, or NULL. */
const char *e2b_query(const E2bCall *call, const char *name);
/* Takes an operation, or NULL after a refusal, and waits for its end however long that takes. NULL unless it
 * succeeded. */
OperationRow *e2b_await(E2bCall *call, OperationRow *given, GError **error);
/* Fails with UNSUPPORTED, naming the feature. */
bool e2b_fail_unsupported(const char *feature, GError **error);

#define E2B_PAGE_MAX 100

bool e2b_page_read(const E2bCall *call, Page *page, GError **error);
/* As page_json(), but as a bare array, with the cursor in a header. */
bool e2b_reply_page(E2bCall *call, const Page *page, const GPtrArray *rows, PageItemFunc *item_json);
