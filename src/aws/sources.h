/* Where AWS's credentials come from. */
#pragma once

#include "aws/sigv4.h"
#include "base/ctx.h"

/* From the first of these that is set up: the variables, a web identity, the shared files, a container's
 * endpoint, the instance's metadata. If that one fails no other is tried, as it would be another identity.
 * Fails with UNAVAILABLE if another try may work, and otherwise with PRECONDITION. `key` starts as zeros. */
bool aws_sources_fetch(const Ctx *ctx, const char *region, AwsKey *key, GError **error);

/* Whether a container's credentials may be fetched from this host without TLS. */
bool aws_is_container_host(const char *host);
