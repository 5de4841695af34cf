/* GET requests on a tenant's behalf, one at a time. Every connection is made by the Dialer, and is TLS unless
 * the operator has listed its host. */
#pragma once

#include "http/message.h"
#include "oci/import.h"
#include "oci/location.h"

typedef struct Fetcher Fetcher;

/* Keeps what it needs of `access`. Fails with INVALID for a setting that it cannot use. */
Fetcher *fetcher_new(const OciAccess *access, GError **error);
void fetcher_free(Fetcher *fetcher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fetcher, fetcher_free)

/* The URL of `path` at a registry's HOST[:PORT], with the scheme that the settings give it. */
bool fetcher_locate(const Fetcher *fetcher, const char *registry, const char *path, Location *location,
                    GError **error);

typedef struct {
    const char *authorization; /* for the first location's origin alone; or NULL */
    const char *accept;        /* or NULL */
    uint64_t from_byte;
} FetchOptions;

/* Follows redirects. The response lives until the next request. `*stayed` says whether it comes from the
 * first location's origin. Fails with FORBIDDEN or INVALID for good, and with UNAVAILABLE if another try may
 * work. */
const HttpResponse *fetcher_get(Fetcher *fetcher, const Ctx *ctx, const Location *location,
                                const FetchOptions *options, bool *stayed, GError **error);
/* At least one byte of its body, 0 at the end, or -1. Fails with UNAVAILABLE if it breaks off or stalls. */
ssize_t fetcher_read(Fetcher *fetcher, const Ctx *ctx, void *buffer, size_t capacity, GError **error);
/* The body as JSON, or NULL if it is anything else. */
struct json_t *fetcher_read_json(Fetcher *fetcher, const Ctx *ctx);
