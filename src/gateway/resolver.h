/* Looks names up for a Dialer: in the text of /etc/hosts, then in DNS. It opens no file and applies no search
 * domains. Safe from any thread. */
#pragma once

#include "gateway/dialer.h"

#define RESOLVER_ADDRESSES_MAX 8

/* In the order in which to try them. */
typedef struct {
    IpAddress addresses[RESOLVER_ADDRESSES_MAX];
    size_t count;
} Resolved;

typedef struct Resolver Resolver;

/* Fails with INVALID. */
Resolver *resolver_new(const DialerSettings *settings, GError **error);
void resolver_free(Resolver *resolver);

/* At least one address. An answer is kept for its TTL, up to a minute. Fails with UNAVAILABLE. */
bool resolver_lookup(Resolver *resolver, const Ctx *ctx, const char *name, Resolved *resolved,
                     GError **error);
/* For a name whose addresses did not answer. */
void resolver_forget(Resolver *resolver, const char *name);
/* Makes lookups of the name fail at once for the next minute. */
void resolver_give_up(Resolver *resolver, const char *name);
