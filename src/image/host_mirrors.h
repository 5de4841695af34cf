/* Where this host installs packages from, by the settings of its own apt, pip and npm. */
#pragma once

#include "image/system.h"

typedef enum {
    MIRROR_APT,
    MIRROR_PIP_INDEX,
    MIRROR_PIP_EXTRA_INDEX,
    MIRROR_PIP_FILES, /* where pip's default index keeps its files */
    MIRROR_NPM,
} MirrorKind;

typedef struct {
    MirrorKind kind;
    char *url; /* HTTP or HTTPS, with no user, password or query */
    char *host;
    uint16_t port;
    bool secure;
    bool configured; /* a setting names it; otherwise it is the tool's default */
    char *scope;     /* npm's, such as "@example"; or NULL */
    /* The host's own login: "Basic" or "Bearer", and USER:PASSWORD or the token. Or NULL. */
    const char *scheme;
    char *login;
} Mirror;

/* An array of Mirror that frees its elements. It runs the tools, which takes about a second. What cannot be
 * found out is logged and left out. With `images`, which may be NULL, the sources that the `base` template
 * was built from count too. */
GPtrArray *host_mirrors_find(const Ctx *ctx, const ImageSettings *settings, const SystemImages *images);
