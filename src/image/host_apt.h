/* What the host's apt knows about reaching Debian's archive. */
#pragma once

#include "base/ctx.h"

/* The host's release if it is Debian, else a fixed one. */
char *host_apt_default_suite(void);

/* A sources.list of the host's Debian mirrors for `suite`. Empty if it has none. If the host has never
 * fetched its package lists, they are fetched into `scratch_dir`, unless that is NULL. */
char *host_apt_sources(const Ctx *ctx, const char *suite, const char *scratch_dir, GError **error);

/* An apt.conf with the host's proxies, TLS settings, credentials and date checks. */
char *host_apt_settings(const Ctx *ctx, GError **error);

/* Picks the sources for `suite`, its updates and its security fixes from lines of "URI SUITE ORIGIN". Only
 * HTTP and HTTPS mirrors count, since a sandbox must be able to use them too. */
char *apt_sources_select(const char *targets, const char *suite);
