/* The certificates of interception. Guests trust one root, whose key stays in the server. Each gateway has a
 * short-lived issuer of its own, under which it makes a certificate for each name. Safe from any thread. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#define ISSUER_LIFETIME_MS (7 * MS_PER_DAY)

typedef struct Authority Authority;

/* A new root and its key, to be stored sealed. Wiped when freed, as is an issuer. */
GBytes *authority_create(GError **error);
/* Fails with CORRUPT. */
Authority *authority_open(GBytes *stored, GError **error);
void authority_free(Authority *authority);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Authority, authority_free)
const char *authority_certificate_pem(const Authority *authority);
/* An issuer and its key, for one gateway. It is on the path of every create, so it must be quick. */
GBytes *authority_issue(const Authority *authority, GError **error);

/* A sealed memory file of the roots that upstream servers are checked against: the host's, and those of
 * `ca_file` unless it is NULL. All keepers share it, and each parses only the roots that it meets. Fails with
 * INVALID, and returns -1. */
int trust_pack(const char *ca_file, GError **error);
/* The DER of each certificate in `ca_file`, as GBytes. With NULL, of the host's roots, which cannot fail. */
GPtrArray *trust_list(const char *ca_file, GError **error);
