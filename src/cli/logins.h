/* The user's logins to registries, for a build's request. They are never written anywhere. */
#pragma once

#include "base/cleanup.h"
#include "base/ctx.h"

typedef struct {
    char *username; /* with a password from standard input; or NULL */
    char *registry; /* that it is for; NULL if the images are all from one */
} LoginFlags;

/* Sets the request's `logins`, for the registries of these references alone: the flags' login, or else what
 * Docker's configuration and its credential helpers have. */
bool logins_apply(const LoginFlags *flags, const Ctx *ctx, char *const *references, json_t *request,
                  GError **error);
