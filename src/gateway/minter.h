/* Makes and keeps the certificates that a gateway shows its guest. Safe from any thread. */
#pragma once

#include "base/ctx.h"
#include "http/tls.h"
#include "wire/codec.h"

#define MINTER_CACHE_MAX 256
#define MINTS_PER_SECOND 200

typedef struct Minter Minter;

/* Neither of these touches OpenSSL. The issuer is copied, and is decoded when it is first needed. */
Minter *minter_new(void);
void minter_set_issuer(Minter *minter, Slice issuer);
void minter_free(Minter *minter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Minter, minter_free)

/* The server's side of a connection to `host`, on which no session can be resumed. By ALPN it picks h2, then
 * http/1.1, and then, if `may_be_other`, whatever the client offers first. */
TlsSession *minter_open_session(Minter *minter, const Ctx *ctx, const char *host, bool may_be_other,
                                GError **error);
